/* See json.h. */
#include "json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 8, MAX_DIGITS = 11 };

static void skip_space(json_cursor *at)
{
    if (*at)
        *at += strspn(*at, " \t\r\n");
}

/* Moves past `wanted` if it comes next, and returns whether it did. */
static bool take(json_cursor *at, char wanted)
{
    skip_space(at);
    if (!*at || **at != wanted)
        return false;
    *at += 1;
    return true;
}

static void expect(json_cursor *at, char wanted)
{
    if (!take(at, wanted))
        *at = NULL;
}

void json_expect_end(json_cursor *at)
{
    skip_space(at);
    if (*at && **at != '\0')
        *at = NULL;
}

void json_read_text(json_cursor *at, char out[JSON_TEXT])
{
    out[0] = '\0';
    expect(at, '"');
    if (!*at)
        return;
    const char *text = *at;
    int length = 0;
    while (text[length] != '\0' && text[length] != '"') {
        bool is_escape = text[length] == '\\' && text[length + 1] != '\0';
        length += is_escape ? 2 : 1;
    }
    snprintf(out, JSON_TEXT, "%.*s", length, text);
    *at += length;
    expect(at, '"');
}

uint64_t json_read_number(json_cursor *at, uint64_t highest)
{
    skip_space(at);
    if (!*at)
        return 0;
    size_t digits = strspn(*at, "0123456789");
    uint64_t number = strtoull(*at, NULL, 10);
    if (digits == 0 || digits > MAX_DIGITS || number > highest) {
        *at = NULL;
        return 0;
    }
    *at += digits;
    return number;
}

static bool take_word(json_cursor *at, const char *word)
{
    skip_space(at);
    if (!*at || strncmp(*at, word, strlen(word)))
        return false;
    *at += strlen(word);
    return true;
}

bool json_read_bool(json_cursor *at)
{
    if (take_word(at, "true"))
        return true;
    if (!take_word(at, "false"))
        *at = NULL;
    return false;
}

static bool next_member(json_cursor *at, char opening, char closing, unsigned done)
{
    if (done == 0)
        expect(at, opening);
    if (take(at, closing))
        return false;
    if (done > 0)
        expect(at, ',');
    return *at != NULL;
}

bool json_next_item(json_cursor *at, unsigned done)
{
    return next_member(at, '[', ']', done);
}

bool json_next_key(json_cursor *at, unsigned done, char key[JSON_TEXT])
{
    if (!next_member(at, '{', '}', done))
        return false;
    json_read_text(at, key);
    expect(at, ':');
    return *at != NULL;
}

static void skip_nested(json_cursor *at, unsigned depth)
{
    skip_space(at);
    if (!*at || depth > MAX_DEPTH) {
        *at = NULL;
        return;
    }
    char text[JSON_TEXT];
    size_t word_length = strspn(*at, "+-.0123456789Eaeflnrstu"); /* a number, true, false or null */
    if (word_length > 0) {
        *at += word_length;
    } else if (**at == '{') {
        for (unsigned done = 0; json_next_key(at, done, text); done++)
            skip_nested(at, depth + 1);
    } else if (**at == '[') {
        for (unsigned done = 0; json_next_item(at, done); done++)
            skip_nested(at, depth + 1);
    } else {
        json_read_text(at, text);
    }
}

void json_skip_value(json_cursor *at)
{
    skip_nested(at, 0);
}
