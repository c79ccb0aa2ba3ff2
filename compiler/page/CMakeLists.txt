# The scripts share one scope, and the last one starts the page.
set(scripts elements.js modules.js layout.js graph.js ranges.js run.js table.js summary.js page.js)
list(JOIN scripts "," joined)
add_custom_command(OUTPUT Page.inc
  COMMAND ${CMAKE_COMMAND} -D OUTPUT=Page.inc -D SCRIPTS=${joined}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/Embed.cmake
  DEPENDS Embed.cmake page.html page.css ${scripts}
  VERBATIM)

add_library(DemiPage STATIC Page.cpp Page.inc)
target_include_directories(DemiPage PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
