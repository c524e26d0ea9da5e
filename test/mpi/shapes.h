/* Derived datatypes that all hold the same number of ints, each with a list of where they lie. */
#pragma once

#include "check.h"

enum shape_kind { CONTIGUOUS, DISPLACED, SINGLES, BLOCKS, BACKWARDS, RESIZED, SHAPE_KINDS };

struct shape {
    const char* name;
    MPI_Datatype type;
    int count;
    int ints;
    int* place; /* the i-th int is buffer[place[i]] */
};

/* The bytes that any shape of so many ints fits in. */
static inline size_t shape_span(int ints) {
    return (2 * (size_t)ints + 8) * sizeof(int);
}

/* `ints` is a multiple of 4. */
static inline struct shape make_shape(enum shape_kind kind, int ints) {
    static const char* const names[] = {"contiguous", "displaced", "singles",
                                        "blocks",     "backwards", "resized"};
    struct shape shape = {names[kind], MPI_DATATYPE_NULL, 1, ints, allocate(ints * sizeof(int))};
    int block = ints / 4, displacement = 3;
    for (int i = 0; i < ints; i++) {
        int places[] = {i,
                        i + displacement,
                        2 * i,
                        i / block * (block + 1) + i % block,
                        (3 - i / block) * block + i % block,
                        i / 2 * 3 + i % 2};
        shape.place[i] = places[kind];
    }
    int reversed[] = {3 * block, 2 * block, block, 0};
    MPI_Datatype pair;
    switch (kind) {
        case CONTIGUOUS:
            MPI_Type_contiguous(ints, MPI_INT, &shape.type);
            break;
        case DISPLACED:
            MPI_Type_indexed(1, &ints, &displacement, MPI_INT, &shape.type);
            break;
        case SINGLES:
            MPI_Type_vector(ints, 1, 2, MPI_INT, &shape.type);
            break;
        case BLOCKS:
            MPI_Type_vector(4, block, block + 1, MPI_INT, &shape.type);
            break;
        case BACKWARDS:
            MPI_Type_create_indexed_block(4, block, reversed, MPI_INT, &shape.type);
            break;
        default:
            MPI_Type_contiguous(2, MPI_INT, &pair);
            MPI_Type_create_resized(pair, 0, 3 * sizeof(int), &shape.type);
            MPI_Type_free(&pair);
            shape.count = ints / 2;
    }
    MPI_Type_commit(&shape.type);
    return shape;
}

static inline void free_shape(struct shape* shape) {
    if (shape->type != MPI_DATATYPE_NULL) {
        MPI_Type_free(&shape->type);
    }
    free(shape->place);
}

static inline void fill_shape(int* buffer, const struct shape* shape, int seed) {
    erase(buffer, shape_span(shape->ints));
    for (int i = 0; i < shape->ints; i++) {
        buffer[shape->place[i]] = (int)pattern_word(seed, i);
    }
}

/* Checks the data and the gaps between them, and leaves the buffer erased. */
static inline void check_shape(int* buffer, const struct shape* shape, int seed) {
    for (int i = 0; i < shape->ints; i++) {
        CHECK_EQ(buffer[shape->place[i]], (int)pattern_word(seed, i));
        erase(&buffer[shape->place[i]], sizeof(int));
    }
    CHECK_UNTOUCHED(buffer, shape_span(shape->ints));
}
