/* Uses every function of fallow-mpicc's <mpi.h>, on three ranks or more, and prints what it gets.
 * A native build must print the same, so nothing is printed that MPI leaves open. */
#ifndef TOUR_H
#define TOUR_H

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof(array)[0]))
enum { ROOM = 256 };

extern int rank, ranks, next, previous;

__attribute__((format(printf, 1, 2))) void say(const char* format, ...);
void show(const char* what, const int* values, int count);
/* With numbers that differ from rank to rank, and from one call to the next. */
void fill(int* values, int count);
/* A rank, with the constants by a number of our own. */
int plain(int value);

void tour_messages(void);
void tour_collectives(void);
void tour_communicators(void);
void tour_datatypes(void);

#endif
