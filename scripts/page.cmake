# Bundles the page into webui/static/built, for the wheel to ship. Without Node or a network that folder is left as it
# is or left out, and everything but the page still works.
option(FIRESIDE_BUILD_PAGE "Bundle the page" ON)
if(NOT (SKBUILD AND FIRESIDE_BUILD_PAGE))
  return()
endif()

find_program(NPM NAMES npm.cmd npm NAMES_PER_DIR NO_CMAKE_PATH)

function(npm)
  execute_process(COMMAND ${NPM} ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} TIMEOUT 300 RESULT_VARIABLE status)
  set(npm_status ${status} PARENT_SCOPE)
endfunction()

# Unlike `npm ci`, this needs no network when node_modules already matches the lock file.
npm(install --no-save --include=dev --fetch-retries=0 --fetch-timeout=30000)
if(npm_status EQUAL 0)
  npm(run build)
endif()
if(NOT npm_status EQUAL 0)
  message(WARNING "The page was not built (npm: ${npm_status}). It needs Node.js 20 and a network.")
endif()
