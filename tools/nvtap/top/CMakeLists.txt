pkg_check_modules(ncurses REQUIRED IMPORTED_TARGET ncursesw)
nvtap_library(nvtap_top nvtap_service PkgConfig::ncurses)
