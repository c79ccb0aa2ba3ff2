# Joins the page's sources into one C++ string literal.
# cmake -D OUTPUT=<file> -D SCRIPTS=<file>,... -P Embed.cmake

file(READ ${CMAKE_CURRENT_LIST_DIR}/page.html page)
file(READ ${CMAKE_CURRENT_LIST_DIR}/page.css style)
string(REPLACE "," ";" SCRIPTS ${SCRIPTS})
foreach(name IN LISTS SCRIPTS)
  file(READ ${CMAKE_CURRENT_LIST_DIR}/${name} text)
  string(APPEND script "${text}\n")
endforeach()
string(REPLACE "{{style}}" "${style}" page "${page}")
string(REPLACE "{{script}}" "${script}" page "${page}")
file(WRITE ${OUTPUT} "R\"page(${page})page\"\n")
