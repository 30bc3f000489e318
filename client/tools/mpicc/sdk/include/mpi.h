/* MPI for a Wasm module, which fallow-wasm passes on to the site's own. The parameters are the
 * standard's. Modules hold these numbers, so they never change.
 */
#ifndef FALLOW_MPI_H
#define FALLOW_MPI_H

#ifndef __wasm32__
#error "this <mpi.h> is for fallow-mpicc and fallow-mpicxx"
#endif

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MPI_VERSION 3
#define MPI_SUBVERSION 1

typedef long MPI_Aint;
typedef int64_t MPI_Count;
typedef int64_t MPI_Offset;

typedef struct MPI_Status {
  int MPI_SOURCE;
  int MPI_TAG;
  int MPI_ERROR;
  int fallow_native[9];
} MPI_Status;

/* A handle's top byte is its kind. */

typedef int MPI_Comm;
#define MPI_COMM_NULL 0x01000000
#define MPI_COMM_WORLD 0x01000001
#define MPI_COMM_SELF 0x01000002

typedef int MPI_Group;
#define MPI_GROUP_NULL 0x02000000
#define MPI_GROUP_EMPTY 0x02000001

typedef int MPI_Datatype;
#define MPI_DATATYPE_NULL 0x03000000
#define MPI_CHAR 0x03000001
#define MPI_SIGNED_CHAR 0x03000002
#define MPI_UNSIGNED_CHAR 0x03000003
#define MPI_BYTE 0x03000004
#define MPI_WCHAR 0x03000005
#define MPI_SHORT 0x03000006
#define MPI_UNSIGNED_SHORT 0x03000007
#define MPI_INT 0x03000008
#define MPI_UNSIGNED 0x03000009
#define MPI_LONG 0x0300000a
#define MPI_UNSIGNED_LONG 0x0300000b
#define MPI_LONG_LONG_INT 0x0300000c
#define MPI_UNSIGNED_LONG_LONG 0x0300000d
#define MPI_FLOAT 0x0300000e
#define MPI_DOUBLE 0x0300000f
#define MPI_LONG_DOUBLE 0x03000010
#define MPI_INT8_T 0x03000011
#define MPI_INT16_T 0x03000012
#define MPI_INT32_T 0x03000013
#define MPI_INT64_T 0x03000014
#define MPI_UINT8_T 0x03000015
#define MPI_UINT16_T 0x03000016
#define MPI_UINT32_T 0x03000017
#define MPI_UINT64_T 0x03000018
#define MPI_C_BOOL 0x03000019
#define MPI_C_FLOAT_COMPLEX 0x0300001a
#define MPI_C_DOUBLE_COMPLEX 0x0300001b
#define MPI_AINT 0x0300001c
#define MPI_OFFSET 0x0300001d
#define MPI_COUNT 0x0300001e
#define MPI_PACKED 0x0300001f
#define MPI_FLOAT_INT 0x03000020
#define MPI_DOUBLE_INT 0x03000021
#define MPI_LONG_INT 0x03000022
#define MPI_2INT 0x03000023
#define MPI_SHORT_INT 0x03000024
#define MPI_LONG_LONG MPI_LONG_LONG_INT
#define MPI_C_COMPLEX MPI_C_FLOAT_COMPLEX
#define MPI_INTEGER MPI_INT
#define MPI_REAL MPI_FLOAT
#define MPI_DOUBLE_PRECISION MPI_DOUBLE
#define MPI_COMPLEX MPI_C_FLOAT_COMPLEX
#define MPI_DOUBLE_COMPLEX MPI_C_DOUBLE_COMPLEX
#define MPI_CXX_BOOL MPI_C_BOOL
#define MPI_CXX_FLOAT_COMPLEX MPI_C_FLOAT_COMPLEX
#define MPI_CXX_DOUBLE_COMPLEX MPI_C_DOUBLE_COMPLEX

typedef int MPI_Op;
typedef void MPI_User_function(void*, void*, int*, MPI_Datatype*);
#define MPI_OP_NULL 0x04000000
#define MPI_MAX 0x04000001
#define MPI_MIN 0x04000002
#define MPI_SUM 0x04000003
#define MPI_PROD 0x04000004
#define MPI_LAND 0x04000005
#define MPI_BAND 0x04000006
#define MPI_LOR 0x04000007
#define MPI_BOR 0x04000008
#define MPI_LXOR 0x04000009
#define MPI_BXOR 0x0400000a
#define MPI_MAXLOC 0x0400000b
#define MPI_MINLOC 0x0400000c

typedef int MPI_Request;
#define MPI_REQUEST_NULL 0x05000000

typedef int MPI_Message;
#define MPI_MESSAGE_NULL 0x06000000
#define MPI_MESSAGE_NO_PROC 0x06000001

typedef int MPI_Info;
#define MPI_INFO_NULL 0x07000000

typedef int MPI_Errhandler;
#define MPI_ERRHANDLER_NULL 0x08000000
#define MPI_ERRORS_ARE_FATAL 0x08000001
#define MPI_ERRORS_RETURN 0x08000002

#define MPI_SUCCESS 0
#define MPI_ERR_BUFFER 1
#define MPI_ERR_COUNT 2
#define MPI_ERR_TYPE 3
#define MPI_ERR_TAG 4
#define MPI_ERR_COMM 5
#define MPI_ERR_RANK 6
#define MPI_ERR_REQUEST 7
#define MPI_ERR_ROOT 8
#define MPI_ERR_GROUP 9
#define MPI_ERR_OP 10
#define MPI_ERR_TOPOLOGY 11
#define MPI_ERR_DIMS 12
#define MPI_ERR_ARG 13
#define MPI_ERR_UNKNOWN 14
#define MPI_ERR_TRUNCATE 15
#define MPI_ERR_OTHER 16
#define MPI_ERR_INTERN 17
#define MPI_ERR_IN_STATUS 18
#define MPI_ERR_PENDING 19
#define MPI_ERR_NO_MEM 20
#define MPI_ERR_LASTCODE 127

#define MPI_ANY_SOURCE (-1)
#define MPI_PROC_NULL (-2)
#define MPI_ANY_TAG (-1)
#define MPI_UNDEFINED (-32766)
#define MPI_BOTTOM ((void*)0)
#define MPI_IN_PLACE ((void*)1)
#define MPI_UNWEIGHTED ((int*)4)
#define MPI_WEIGHTS_EMPTY ((int*)8)
#define MPI_STATUS_IGNORE ((MPI_Status*)0)
#define MPI_STATUSES_IGNORE ((MPI_Status*)0)

#define MPI_THREAD_SINGLE 0
#define MPI_THREAD_FUNNELED 1
#define MPI_THREAD_SERIALIZED 2
#define MPI_THREAD_MULTIPLE 3
#define MPI_IDENT 0
#define MPI_CONGRUENT 1
#define MPI_SIMILAR 2
#define MPI_UNEQUAL 3
#define MPI_ORDER_C 0
#define MPI_ORDER_FORTRAN 1
#define MPI_CART 1
#define MPI_GRAPH 2
#define MPI_DIST_GRAPH 3
#define MPI_COMM_TYPE_SHARED 0
#define MPI_TAG_UB 0
#define MPI_WTIME_IS_GLOBAL 1

#define MPI_MAX_PROCESSOR_NAME 256
#define MPI_MAX_ERROR_STRING 256
#define MPI_MAX_LIBRARY_VERSION_STRING 256
#define MPI_MAX_OBJECT_NAME 64
#define MPI_BSEND_OVERHEAD 512

#define FALLOW_MPI_GIVING(type, name) \
  __attribute__((import_module("mpi1"), import_name("MPI_" #name))) type MPI_##name
#define FALLOW_MPI(name) FALLOW_MPI_GIVING(int, name)

/* The environment. */
FALLOW_MPI_GIVING(double, Wtime)(void);
FALLOW_MPI_GIVING(double, Wtick)(void);
FALLOW_MPI(Init)(int*, char***);
FALLOW_MPI(Init_thread)(int*, char***, int, int*);
FALLOW_MPI(Finalize)(void);
int MPI_Abort(MPI_Comm, int); /* It flushes the module's files, and then calls its import. */
FALLOW_MPI(Initialized)(int*);
FALLOW_MPI(Finalized)(int*);
FALLOW_MPI(Query_thread)(int*);
FALLOW_MPI(Is_thread_main)(int*);
FALLOW_MPI(Get_version)(int*, int*);
FALLOW_MPI(Get_library_version)(char*, int*);
FALLOW_MPI(Get_processor_name)(char*, int*);
FALLOW_MPI(Error_class)(int, int*);
FALLOW_MPI(Error_string)(int, char*, int*);
FALLOW_MPI(Comm_set_errhandler)(MPI_Comm, MPI_Errhandler);
FALLOW_MPI(Alloc_mem)(MPI_Aint, MPI_Info, void*);
FALLOW_MPI(Free_mem)(void*);
FALLOW_MPI(Info_create)(MPI_Info*);
FALLOW_MPI(Info_free)(MPI_Info*);
FALLOW_MPI(Info_set)(MPI_Info, const char*, const char*);
static __inline__ int MPI_Pcontrol(int level __attribute__((unused)), ...) { return MPI_SUCCESS; }

/* Point to point. */
FALLOW_MPI(Send)(const void*, int, MPI_Datatype, int, int, MPI_Comm);
FALLOW_MPI(Isend)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Send_init)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Ssend)(const void*, int, MPI_Datatype, int, int, MPI_Comm);
FALLOW_MPI(Issend)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Ssend_init)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Bsend)(const void*, int, MPI_Datatype, int, int, MPI_Comm);
FALLOW_MPI(Ibsend)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Bsend_init)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Rsend)(const void*, int, MPI_Datatype, int, int, MPI_Comm);
FALLOW_MPI(Irsend)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Rsend_init)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Recv)(void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Status*);
FALLOW_MPI(Irecv)(void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Recv_init)(void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Sendrecv)(const void*, int, MPI_Datatype, int, int, void*, int, MPI_Datatype, int, int,
                     MPI_Comm, MPI_Status*);
FALLOW_MPI(Sendrecv_replace)(void*, int, MPI_Datatype, int, int, int, int, MPI_Comm, MPI_Status*);
FALLOW_MPI(Probe)(int, int, MPI_Comm, MPI_Status*);
FALLOW_MPI(Iprobe)(int, int, MPI_Comm, int*, MPI_Status*);
FALLOW_MPI(Mprobe)(int, int, MPI_Comm, MPI_Message*, MPI_Status*);
FALLOW_MPI(Improbe)(int, int, MPI_Comm, int*, MPI_Message*, MPI_Status*);
FALLOW_MPI(Mrecv)(void*, int, MPI_Datatype, MPI_Message*, MPI_Status*);
FALLOW_MPI(Imrecv)(void*, int, MPI_Datatype, MPI_Message*, MPI_Request*);
FALLOW_MPI(Buffer_attach)(void*, int);
FALLOW_MPI(Buffer_detach)(void*, int*);
FALLOW_MPI(Get_count)(const MPI_Status*, MPI_Datatype, int*);
FALLOW_MPI(Get_elements)(const MPI_Status*, MPI_Datatype, int*);
FALLOW_MPI(Test_cancelled)(const MPI_Status*, int*);

/* Requests. */
FALLOW_MPI(Wait)(MPI_Request*, MPI_Status*);
FALLOW_MPI(Test)(MPI_Request*, int*, MPI_Status*);
FALLOW_MPI(Waitall)(int, MPI_Request[], MPI_Status[]);
FALLOW_MPI(Testall)(int, MPI_Request[], int*, MPI_Status[]);
FALLOW_MPI(Waitany)(int, MPI_Request[], int*, MPI_Status*);
FALLOW_MPI(Testany)(int, MPI_Request[], int*, int*, MPI_Status*);
FALLOW_MPI(Waitsome)(int, MPI_Request[], int*, int[], MPI_Status[]);
FALLOW_MPI(Testsome)(int, MPI_Request[], int*, int[], MPI_Status[]);
FALLOW_MPI(Start)(MPI_Request*);
FALLOW_MPI(Cancel)(MPI_Request*);
FALLOW_MPI(Request_free)(MPI_Request*);
FALLOW_MPI(Startall)(int, MPI_Request[]);
FALLOW_MPI(Request_get_status)(MPI_Request, int*, MPI_Status*);

/* Collectives. */
FALLOW_MPI(Barrier)(MPI_Comm);
FALLOW_MPI(Ibarrier)(MPI_Comm, MPI_Request*);
FALLOW_MPI(Bcast)(void*, int, MPI_Datatype, int, MPI_Comm);
FALLOW_MPI(Ibcast)(void*, int, MPI_Datatype, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Gather)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, int, MPI_Comm);
FALLOW_MPI(Igather)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, int, MPI_Comm,
                    MPI_Request*);
FALLOW_MPI(Scatter)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, int, MPI_Comm);
FALLOW_MPI(Iscatter)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, int, MPI_Comm,
                     MPI_Request*);
FALLOW_MPI(Gatherv)(const void*, int, MPI_Datatype, void*, const int[], const int[], MPI_Datatype,
                    int, MPI_Comm);
FALLOW_MPI(Igatherv)(const void*, int, MPI_Datatype, void*, const int[], const int[], MPI_Datatype,
                     int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Scatterv)(const void*, const int[], const int[], MPI_Datatype, void*, int, MPI_Datatype,
                     int, MPI_Comm);
FALLOW_MPI(Iscatterv)(const void*, const int[], const int[], MPI_Datatype, void*, int, MPI_Datatype,
                      int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Allgather)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, MPI_Comm);
FALLOW_MPI(Iallgather)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, MPI_Comm,
                       MPI_Request*);
FALLOW_MPI(Alltoall)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, MPI_Comm);
FALLOW_MPI(Ialltoall)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, MPI_Comm,
                      MPI_Request*);
FALLOW_MPI(Neighbor_allgather)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, MPI_Comm);
FALLOW_MPI(Ineighbor_allgather)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, MPI_Comm,
                                MPI_Request*);
FALLOW_MPI(Neighbor_alltoall)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, MPI_Comm);
FALLOW_MPI(Ineighbor_alltoall)(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, MPI_Comm,
                               MPI_Request*);
FALLOW_MPI(Allgatherv)(const void*, int, MPI_Datatype, void*, const int[], const int[],
                       MPI_Datatype, MPI_Comm);
FALLOW_MPI(Iallgatherv)(const void*, int, MPI_Datatype, void*, const int[], const int[],
                        MPI_Datatype, MPI_Comm, MPI_Request*);
FALLOW_MPI(Neighbor_allgatherv)(const void*, int, MPI_Datatype, void*, const int[], const int[],
                                MPI_Datatype, MPI_Comm);
FALLOW_MPI(Ineighbor_allgatherv)(const void*, int, MPI_Datatype, void*, const int[], const int[],
                                 MPI_Datatype, MPI_Comm, MPI_Request*);
FALLOW_MPI(Alltoallv)(const void*, const int[], const int[], MPI_Datatype, void*, const int[],
                      const int[], MPI_Datatype, MPI_Comm);
FALLOW_MPI(Ialltoallv)(const void*, const int[], const int[], MPI_Datatype, void*, const int[],
                       const int[], MPI_Datatype, MPI_Comm, MPI_Request*);
FALLOW_MPI(Neighbor_alltoallv)(const void*, const int[], const int[], MPI_Datatype, void*,
                               const int[], const int[], MPI_Datatype, MPI_Comm);
FALLOW_MPI(Ineighbor_alltoallv)(const void*, const int[], const int[], MPI_Datatype, void*,
                                const int[], const int[], MPI_Datatype, MPI_Comm, MPI_Request*);
FALLOW_MPI(Alltoallw)(const void*, const int[], const int[], const MPI_Datatype[], void*,
                      const int[], const int[], const MPI_Datatype[], MPI_Comm);
FALLOW_MPI(Ialltoallw)(const void*, const int[], const int[], const MPI_Datatype[], void*,
                       const int[], const int[], const MPI_Datatype[], MPI_Comm, MPI_Request*);
FALLOW_MPI(Neighbor_alltoallw)(const void*, const int[], const MPI_Aint[], const MPI_Datatype[],
                               void*, const int[], const MPI_Aint[], const MPI_Datatype[],
                               MPI_Comm);
FALLOW_MPI(Ineighbor_alltoallw)(const void*, const int[], const MPI_Aint[], const MPI_Datatype[],
                                void*, const int[], const MPI_Aint[], const MPI_Datatype[],
                                MPI_Comm, MPI_Request*);
FALLOW_MPI(Reduce)(const void*, void*, int, MPI_Datatype, MPI_Op, int, MPI_Comm);
FALLOW_MPI(Ireduce)(const void*, void*, int, MPI_Datatype, MPI_Op, int, MPI_Comm, MPI_Request*);
FALLOW_MPI(Allreduce)(const void*, void*, int, MPI_Datatype, MPI_Op, MPI_Comm);
FALLOW_MPI(Iallreduce)(const void*, void*, int, MPI_Datatype, MPI_Op, MPI_Comm, MPI_Request*);
FALLOW_MPI(Scan)(const void*, void*, int, MPI_Datatype, MPI_Op, MPI_Comm);
FALLOW_MPI(Iscan)(const void*, void*, int, MPI_Datatype, MPI_Op, MPI_Comm, MPI_Request*);
FALLOW_MPI(Exscan)(const void*, void*, int, MPI_Datatype, MPI_Op, MPI_Comm);
FALLOW_MPI(Iexscan)(const void*, void*, int, MPI_Datatype, MPI_Op, MPI_Comm, MPI_Request*);
FALLOW_MPI(Reduce_scatter_block)(const void*, void*, int, MPI_Datatype, MPI_Op, MPI_Comm);
FALLOW_MPI(Ireduce_scatter_block)(const void*, void*, int, MPI_Datatype, MPI_Op, MPI_Comm,
                                  MPI_Request*);
FALLOW_MPI(Reduce_scatter)(const void*, void*, const int[], MPI_Datatype, MPI_Op, MPI_Comm);
FALLOW_MPI(Ireduce_scatter)(const void*, void*, const int[], MPI_Datatype, MPI_Op, MPI_Comm,
                            MPI_Request*);
FALLOW_MPI(Reduce_local)(const void*, void*, int, MPI_Datatype, MPI_Op);
FALLOW_MPI(Op_create)(MPI_User_function*, int, MPI_Op*);
FALLOW_MPI(Op_free)(MPI_Op*);
FALLOW_MPI(Op_commutative)(MPI_Op, int*);

/* Communicators and groups. */
FALLOW_MPI(Comm_rank)(MPI_Comm, int*);
FALLOW_MPI(Comm_size)(MPI_Comm, int*);
FALLOW_MPI(Comm_test_inter)(MPI_Comm, int*);
FALLOW_MPI(Comm_dup)(MPI_Comm, MPI_Comm*);
FALLOW_MPI(Comm_split)(MPI_Comm, int, int, MPI_Comm*);
FALLOW_MPI(Comm_split_type)(MPI_Comm, int, int, MPI_Info, MPI_Comm*);
FALLOW_MPI(Comm_create)(MPI_Comm, MPI_Group, MPI_Comm*);
FALLOW_MPI(Comm_create_group)(MPI_Comm, MPI_Group, int, MPI_Comm*);
FALLOW_MPI(Comm_free)(MPI_Comm*);
FALLOW_MPI(Comm_compare)(MPI_Comm, MPI_Comm, int*);
FALLOW_MPI(Comm_group)(MPI_Comm, MPI_Group*);
FALLOW_MPI(Comm_set_name)(MPI_Comm, const char*);
FALLOW_MPI(Comm_get_name)(MPI_Comm, char*, int*);
FALLOW_MPI(Comm_get_attr)(MPI_Comm, int, void*, int*);
FALLOW_MPI(Group_rank)(MPI_Group, int*);
FALLOW_MPI(Group_size)(MPI_Group, int*);
FALLOW_MPI(Group_incl)(MPI_Group, int, const int[], MPI_Group*);
FALLOW_MPI(Group_excl)(MPI_Group, int, const int[], MPI_Group*);
FALLOW_MPI(Group_range_incl)(MPI_Group, int, int[][3], MPI_Group*);
FALLOW_MPI(Group_range_excl)(MPI_Group, int, int[][3], MPI_Group*);
FALLOW_MPI(Group_union)(MPI_Group, MPI_Group, MPI_Group*);
FALLOW_MPI(Group_intersection)(MPI_Group, MPI_Group, MPI_Group*);
FALLOW_MPI(Group_difference)(MPI_Group, MPI_Group, MPI_Group*);
FALLOW_MPI(Group_translate_ranks)(MPI_Group, int, const int[], MPI_Group, int[]);
FALLOW_MPI(Group_compare)(MPI_Group, MPI_Group, int*);
FALLOW_MPI(Group_free)(MPI_Group*);

/* Topologies. */
FALLOW_MPI(Dims_create)(int, int, int[]);
FALLOW_MPI(Cart_create)(MPI_Comm, int, const int[], const int[], int, MPI_Comm*);
FALLOW_MPI(Cart_sub)(MPI_Comm, const int[], MPI_Comm*);
FALLOW_MPI(Cart_get)(MPI_Comm, int, int[], int[], int[]);
FALLOW_MPI(Cart_rank)(MPI_Comm, const int[], int*);
FALLOW_MPI(Cart_coords)(MPI_Comm, int, int, int[]);
FALLOW_MPI(Cart_shift)(MPI_Comm, int, int, int*, int*);
FALLOW_MPI(Cartdim_get)(MPI_Comm, int*);
FALLOW_MPI(Dist_graph_create)(MPI_Comm, int, const int[], const int[], const int[], const int[],
                              MPI_Info, int, MPI_Comm*);
FALLOW_MPI(Dist_graph_create_adjacent)(MPI_Comm, int, const int[], const int[], int, const int[],
                                       const int[], MPI_Info, int, MPI_Comm*);
FALLOW_MPI(Dist_graph_neighbors_count)(MPI_Comm, int*, int*, int*);
FALLOW_MPI(Dist_graph_neighbors)(MPI_Comm, int, int[], int[], int, int[], int[]);
FALLOW_MPI(Topo_test)(MPI_Comm, int*);

/* Datatypes. */
FALLOW_MPI(Type_contiguous)(int, MPI_Datatype, MPI_Datatype*);
FALLOW_MPI(Type_vector)(int, int, int, MPI_Datatype, MPI_Datatype*);
FALLOW_MPI(Type_create_hvector)(int, int, MPI_Aint, MPI_Datatype, MPI_Datatype*);
FALLOW_MPI(Type_indexed)(int, const int[], const int[], MPI_Datatype, MPI_Datatype*);
FALLOW_MPI(Type_create_hindexed)(int, const int[], const MPI_Aint[], MPI_Datatype, MPI_Datatype*);
FALLOW_MPI(Type_create_indexed_block)(int, int, const int[], MPI_Datatype, MPI_Datatype*);
FALLOW_MPI(Type_create_hindexed_block)(int, int, const MPI_Aint[], MPI_Datatype, MPI_Datatype*);
FALLOW_MPI(Type_create_struct)(int, const int[], const MPI_Aint[], const MPI_Datatype[],
                               MPI_Datatype*);
FALLOW_MPI(Type_create_subarray)(int, const int[], const int[], const int[], int, MPI_Datatype,
                                 MPI_Datatype*);
FALLOW_MPI(Type_create_resized)(MPI_Datatype, MPI_Aint, MPI_Aint, MPI_Datatype*);
FALLOW_MPI(Type_dup)(MPI_Datatype, MPI_Datatype*);
FALLOW_MPI(Type_commit)(MPI_Datatype*);
FALLOW_MPI(Type_free)(MPI_Datatype*);
FALLOW_MPI(Type_size)(MPI_Datatype, int*);
FALLOW_MPI(Type_get_extent)(MPI_Datatype, MPI_Aint*, MPI_Aint*);
FALLOW_MPI(Type_get_true_extent)(MPI_Datatype, MPI_Aint*, MPI_Aint*);
FALLOW_MPI(Type_set_name)(MPI_Datatype, const char*);
FALLOW_MPI(Type_get_name)(MPI_Datatype, char*, int*);
FALLOW_MPI(Get_address)(const void*, MPI_Aint*);
FALLOW_MPI(Pack)(const void*, int, MPI_Datatype, void*, int, int*, MPI_Comm);
FALLOW_MPI(Unpack)(const void*, int, int*, void*, int, MPI_Datatype, MPI_Comm);
FALLOW_MPI(Pack_size)(int, MPI_Datatype, MPI_Comm, int*);
#define MPI_Aint_add(base, offset) ((MPI_Aint)((size_t)(base) + (size_t)(offset)))
#define MPI_Aint_diff(one, other) ((MPI_Aint)((size_t)(one) - (size_t)(other)))

/* Benchmark suites mention windows in files that all of their programs share. These are not
 * imports, so a program that does make a window fails to link. */
typedef int MPI_Win;
#define MPI_WIN_NULL 0x09000000
int MPI_Win_create(void*, MPI_Aint, int, MPI_Info, MPI_Comm, MPI_Win*);
int MPI_Win_allocate(MPI_Aint, int, MPI_Info, MPI_Comm, void*, MPI_Win*);
int MPI_Win_create_dynamic(MPI_Info, MPI_Comm, MPI_Win*);
int MPI_Win_attach(MPI_Win, void*, MPI_Aint);
int MPI_Win_detach(MPI_Win, const void*);
int MPI_Win_free(MPI_Win*);

/* MPI-1's names, which older codes still use. */
#define MPI_Address MPI_Get_address
#define MPI_Attr_get MPI_Comm_get_attr
#define MPI_Errhandler_set MPI_Comm_set_errhandler
#define MPI_Type_hindexed MPI_Type_create_hindexed
#define MPI_Type_hvector MPI_Type_create_hvector
#define MPI_Type_struct MPI_Type_create_struct
static __inline__ int MPI_Type_extent(MPI_Datatype type, MPI_Aint* extent) {
  MPI_Aint lower_bound;
  return MPI_Type_get_extent(type, &lower_bound, extent);
}

#ifdef __cplusplus
}
#endif

#endif
