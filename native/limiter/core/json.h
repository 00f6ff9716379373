/* Just enough JSON to read a grant, with no allocation and no library. */
#ifndef JSON_H
#define JSON_H

#include <stdbool.h>
#include <stdint.h>

enum { JSON_TEXT = 64 }; /* the room for a string, with its terminator */

/* A place in the text. The first mistake sets it to NULL, and every call after that does nothing. */
typedef const char *json_cursor;

/* Escapes stay as they are, and a long string is cut: neither occurs in a value that the limiter compares. */
void json_read_text(json_cursor *at, char out[JSON_TEXT]);
/* Anything but a whole number from 0 to `highest` is a mistake. */
uint64_t json_read_number(json_cursor *at, uint64_t highest);
bool json_read_bool(json_cursor *at);
void json_skip_value(json_cursor *at);
/* Moves to a list's next item, once `done` have been read. Returns false at the end of the list. */
bool json_next_item(json_cursor *at, unsigned done);
/* Reads an object's next key and moves to its value, once `done` have been read. Returns false at the object's end. */
bool json_next_key(json_cursor *at, unsigned done, char key[JSON_TEXT]);
/* Anything but white space from here on is a mistake. */
void json_expect_end(json_cursor *at);

#endif
