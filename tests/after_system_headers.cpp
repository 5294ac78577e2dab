// The public headers must compile after those that engines include, and leave their macros alone.
// clang-format off
#include <complex.h>
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <syslog.h>
#include <termios.h>
#include <tgmath.h>
#include <unistd.h>
#if __has_include(<sys/sysmacros.h>)
#include <sys/sysmacros.h>
#endif
#if __has_include(<X11/Xlib.h>)
#include <X11/Xlib.h>
#include <X11/Xos.h>
#include <X11/Xutil.h>
#else
#define Status int
#endif
#if __has_include(<term.h>)
#include <curses.h>
#include <term.h>
#endif

// As <windows.h> and Apple's <AssertMacros.h> have them.
#define near
#define far
#define small char
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) < (b) ? (b) : (a))
#define check(condition)

#include "fovea/fovea.h"
#include "fovea/fovea.hpp"
#include "fovea/eigen.hpp"
#include "fovea/interop/eigen.hpp"
// clang-format on

#if !defined(Status) || !defined(min) || !defined(far)
#error "A macro was not restored."
#endif

Status attend(void* data, fovea::DType type) {
  const auto x = fovea::view(data, type, fovea::Layout::BSHD, {1, 1, 1, 32});
  const fovea::KVCacheView cache{x, x};
  const auto status = fovea::attention(x, cache, x, {});
  return status.ok() && fovea::append(cache, x, x, 0).ok() ? 1 : 0;
}
