/* schema.h: the tables, and the steps from each version of them to the next. */
#ifndef DT_SCHEMA_H
#define DT_SCHEMA_H

#include "db/db.h"

/* The application_id in the file's header: "DRFT". */
#define DT_SCHEMA_APPLICATION 0x44524654

/* Brings an older schema, or with `create` an empty file, to this release's version in one transaction.
 * Writes nothing to a file that is at that version or past it. */
dt_status dt_schema_upgrade(dt_db *db, bool create, dt_error *error);

#endif
