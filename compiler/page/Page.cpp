//===- Page.cpp - The HTML report -----------------------------------------===//

#include "compiler/page/Page.h"

static constexpr std::string_view blankPage =
#include "compiler/page/Page.inc"
    ;
static constexpr std::string_view placeholder = "{{report}}";

std::string demi::fillPage(std::string_view json) {
  size_t place = blankPage.find(placeholder);
  std::string page(blankPage.substr(0, place));
  // JSON has these only in strings. Escaped, no name can read as markup.
  for (char letter : json) {
    if (letter == '<')
      page += "\\u003c";
    else if (letter == '>')
      page += "\\u003e";
    else if (letter == '&')
      page += "\\u0026";
    else
      page += letter;
  }
  return page.append(blankPage.substr(place + placeholder.size()));
}
