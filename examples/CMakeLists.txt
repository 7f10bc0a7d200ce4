add_executable(conv_update conv_update.c)
target_link_libraries(conv_update PRIVATE voxgrad)

file(GLOB train_unet_sources CONFIGURE_DEPENDS train_unet/*.c)
add_executable(train_unet ${train_unet_sources})
target_link_libraries(train_unet PRIVATE voxgrad PkgConfig::JANSSON m)
