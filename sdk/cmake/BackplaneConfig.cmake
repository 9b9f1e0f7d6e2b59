# Gives Backplane::backplane for hosts, and Backplane::sdk and backplane_add_plugin for vendors.
include("${CMAKE_CURRENT_LIST_DIR}/BackplaneTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/BackplanePlugin.cmake")
