/* unit.h: cmocka, after the headers that it needs. */
#ifndef DT_TEST_UNIT_H
#define DT_TEST_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#endif
