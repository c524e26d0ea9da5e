// Every predefined operation on every type that it is defined for gives what MPI_Reduce_local does.
//
// RUN: ranks=2 on=ib,rxe
#include <complex.h>

#include "check.h"
#include "windows.h"

enum { COUNT = 40, BYTES = COUNT * 32 };
enum { ORDER = 1, ARITHMETIC = 2, LOGIC = 4, BITS = 8, LOCATION = 16, ANY = 31 };
enum { INTEGER = ORDER | ARITHMETIC | LOGIC | BITS, REAL = ORDER | ARITHMETIC };

static const struct {
    MPI_Op op;
    int family;
} ops[] = {{MPI_MAX, ORDER},  {MPI_MIN, ORDER},  {MPI_SUM, ARITHMETIC},  {MPI_PROD, ARITHMETIC},
           {MPI_LAND, LOGIC}, {MPI_LOR, LOGIC},  {MPI_LXOR, LOGIC},      {MPI_BAND, BITS},
           {MPI_BOR, BITS},   {MPI_BXOR, BITS},  {MPI_MAXLOC, LOCATION}, {MPI_MINLOC, LOCATION},
           {MPI_NO_OP, ANY},  {MPI_REPLACE, ANY}};

static int small(int i, int seed) {
    return (int)(hash(seed * 1000 + i) % 7) - 3;
}

static void reduce(struct window* window, MPI_Datatype type, MPI_Op op, const void* operands,
                   void* old, void* expected) {
    memcpy(expected, op == MPI_REPLACE ? operands : window->memory, BYTES);
    if (op != MPI_REPLACE && op != MPI_NO_OP) {
        MPI_Reduce_local(operands, expected, COUNT, type, op);
    }
    begin_epoch(window->win, SHARED_LOCK, 1 - rank);
    MPI_Get_accumulate(operands, COUNT, type, old, COUNT, type, 1 - rank, 0, COUNT, type, op,
                       window->win);
    end_epoch(window->win, SHARED_LOCK, 1 - rank);
}

/* Both ranks have the same data, so that each can tell what the other did to it. */
#define CHECK_TYPE(T, type, families, MAKE, SAME)                                            \
    for (int k = 0; k < LENGTH(ops); k++) {                                                  \
        static T before[BYTES / sizeof(T) + 1], operands[LENGTH(before)], old[COUNT],        \
            expected[LENGTH(before)];                                                        \
        if ((ops[k].family & (families)) != 0) {                                             \
            describe("%s, operation %d", #type, k);                                          \
            for (int i = 0; i < COUNT; i++) {                                                \
                before[i] = (T)MAKE(small(i, 1), small(i, 2));                               \
                operands[i] = (T)MAKE(small(i, 3), small(i, 4));                             \
            }                                                                                \
            memcpy(window.memory, before, BYTES);                                            \
            reduce(&window, type, ops[k].op, operands, old, expected);                       \
            for (int i = 0; i < COUNT; i++) {                                                \
                CHECK(SAME(old[i], before[i]) && SAME(((T*)window.memory)[i], expected[i])); \
            }                                                                                \
        }                                                                                    \
    }

#define MAKE_SCALAR(a, b) (a)
#define MAKE_COMPLEX(a, b) ((a) + (b)*I)
#define MAKE_PAIR(a, b) \
    { a, b }
#define SAME_SCALAR(a, b) ((a) == (b))
#define SAME_PAIR(a, b) ((a).value == (b).value && (a).location == (b).location)
#define SCALAR(T, type, families) CHECK_TYPE(T, type, families, MAKE_SCALAR, SAME_SCALAR)
#define COMPLEX(T, type) CHECK_TYPE(T, type, ARITHMETIC, MAKE_COMPLEX, SAME_SCALAR)
#define PAIR(T, type)                                          \
    {                                                          \
        typedef struct {                                       \
            T value;                                           \
            int location;                                      \
        } pair;                                                \
        CHECK_TYPE(pair, type, LOCATION, MAKE_PAIR, SAME_PAIR) \
    }

int main(void) {
    test_start(2);
    struct window window = open_window(CREATED, BYTES);
    SCALAR(signed char, MPI_SIGNED_CHAR, INTEGER)
    SCALAR(unsigned char, MPI_UNSIGNED_CHAR, INTEGER)
    SCALAR(short, MPI_SHORT, INTEGER)
    SCALAR(unsigned short, MPI_UNSIGNED_SHORT, INTEGER)
    SCALAR(int, MPI_INT, INTEGER)
    SCALAR(unsigned, MPI_UNSIGNED, INTEGER)
    SCALAR(long, MPI_LONG, INTEGER)
    SCALAR(unsigned long, MPI_UNSIGNED_LONG, INTEGER)
    SCALAR(MPI_Aint, MPI_AINT, REAL | BITS)
    SCALAR(unsigned char, MPI_BYTE, BITS)
    SCALAR(bool, MPI_C_BOOL, LOGIC)
    SCALAR(float, MPI_FLOAT, REAL)
    SCALAR(double, MPI_DOUBLE, REAL)
    SCALAR(long double, MPI_LONG_DOUBLE, REAL)
    COMPLEX(float complex, MPI_C_FLOAT_COMPLEX)
    COMPLEX(double complex, MPI_C_DOUBLE_COMPLEX)
    COMPLEX(long double complex, MPI_C_LONG_DOUBLE_COMPLEX)
    PAIR(short, MPI_SHORT_INT)
    PAIR(int, MPI_2INT)
    PAIR(long, MPI_LONG_INT)
    PAIR(float, MPI_FLOAT_INT)
    PAIR(double, MPI_DOUBLE_INT)
    PAIR(long double, MPI_LONG_DOUBLE_INT)
    close_window(&window);
    CHECK_COUNTED("rma_am_fallback", 0);
    return test_end();
}
