# What find_package(voxgrad) reads.
include("${CMAKE_CURRENT_LIST_DIR}/voxgradTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/gradcheck.cmake")
