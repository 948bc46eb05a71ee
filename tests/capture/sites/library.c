#include <sys/ioctl.h>

int cuInit(int fd) { return ioctl(fd, 1); }
