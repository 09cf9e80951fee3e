# Bundles the page's libraries into webui/static/vendor, for the wheel to ship. Without Node or a network they are
# left as they are or left out, and everything but the page still works.
option(FIRESIDE_BUILD_PAGE "Bundle the page's libraries" ON)
if(NOT (SKBUILD AND FIRESIDE_BUILD_PAGE))
  return()
endif()

function(npm)
  execute_process(COMMAND npm ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} TIMEOUT 300 RESULT_VARIABLE status)
  set(npm_status ${status} PARENT_SCOPE)
endfunction()

# Unlike `npm ci`, this needs no network when node_modules already matches the lock file.
npm(install --no-save --include=dev --fetch-retries=0 --fetch-timeout=30000)
if(npm_status EQUAL 0)
  npm(run build)
endif()
if(NOT npm_status EQUAL 0)
  message(WARNING "The page's libraries were not built (npm: ${npm_status}). They need Node.js 20 and a network.")
endif()
