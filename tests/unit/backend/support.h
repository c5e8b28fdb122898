/* support.h: cmocka with the headers it needs, and an assertion that shows an error's message. */
#ifndef DT_TEST_BACKEND_SUPPORT_H
#define DT_TEST_BACKEND_SUPPORT_H

#include "engine/base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define assert_ok(call, error) assert_string_equal((call) == DT_OK ? "" : (error).message, "")

#endif
