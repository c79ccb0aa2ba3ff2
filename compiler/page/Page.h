//===- Page.h - The HTML report ---------------------------------*- C++ -*-===//

#ifndef DEMI_COMPILER_PAGE_PAGE_H
#define DEMI_COMPILER_PAGE_PAGE_H

#include <string>
#include <string_view>

namespace demi {

/// The page that shows a JSON report. It holds the report and needs no other
/// file.
std::string fillPage(std::string_view json);

} // namespace demi

#endif // DEMI_COMPILER_PAGE_PAGE_H
