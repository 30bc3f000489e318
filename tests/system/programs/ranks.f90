! MPI ranks that share a lease of examples/fortran/functions.f90. Each checks what it gets.
program ranks
  use, intrinsic :: iso_c_binding
  use mpi_f08
  use fallow_client
  implicit none
  type(fallow_lease) :: lease
  type(fallow_remote) :: roots
  type(fallow_pending) :: pending
  character(:), allocatable :: own
  character(2000) :: token
  real(c_double), asynchronous :: one, root
  real(c_double), pointer :: many(:)
  type(c_ptr) :: memory
  integer(c_size_t) :: written
  integer :: rank, turn, size

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, size)
  if (rank == 0) then
    call check(fallow_lease_open(lease, "functions.so  ", workers=2, shared=.true., wait=30d0) == 0)
    call check(fallow_lease_token(lease, own) == 0)
    token = own
  end if
  call MPI_Bcast(token, len(token), MPI_CHARACTER, 0, MPI_COMM_WORLD)
  if (rank /= 0) call check(fallow_lease_join(lease, token) == 0)
  call check(fallow_lease_ready_workers(lease) == 2)
  call check(fallow_lease_function(lease, "roots", roots, timeout=60d0) == 0)

  call check(fallow_lease_allocate(lease, 800000_c_size_t, memory) == 0)
  call c_f_pointer(memory, many, [100000])
  many = rank**2
  call check(fallow_invoke(roots, many(:50000), 400000_c_size_t, many(50001:), 400000_c_size_t, written) == 0)
  call check(written == 400000 .and. all(nint(many(50001:)) == rank))
  call check(fallow_invoke(roots, many(::2), 8_c_size_t, root, 8_c_size_t) /= 0)
  call check(index(fallow_last_error(), "section with gaps") > 0)
  call check(fallow_invoke(roots, many, 16_c_size_t, root, 8_c_size_t) /= 0)
  call check(index(fallow_last_error(), "has a reply of 16 bytes") > 0)
  call check(fallow_invoke(roots, many(:2), 24_c_size_t, many(5:), 24_c_size_t) /= 0)
  call check(index(fallow_last_error(), "16 bytes") > 0)
  call check(fallow_submit(roots, many, 24_c_size_t, many(5:6), 24_c_size_t, pending) /= 0)
  call check(index(fallow_last_error(), "16 bytes") > 0)
  call fallow_free(memory)

  call check(fallow_invoke(roots, -1d0, 8_c_size_t, root, 8_c_size_t) /= 0)
  call check(index(fallow_last_error(), "returned 1: a number is negative") > 0)

  ! One rank's STOP fails that call, and none of the others'. All must have counted the workers first.
  call MPI_Barrier(MPI_COMM_WORLD)
  do turn = 0, size - 1
    one = 81
    call check(fallow_submit(roots, one, c_sizeof(one), root, c_sizeof(root), pending) == 0)
    if (turn == rank) then
      call check(fallow_invoke(roots, one, 0_c_size_t, written, 8_c_size_t) /= 0)
      call check(index(fallow_last_error(), "STOP old code does this") > 0)
    end if
    do while (.not. fallow_pending_ready(pending))
    end do
    call check(fallow_pending_get(pending) == 0)
    call check(nint(root) == 9)
    call fallow_pending_cancel(pending)
  end do

  call MPI_Barrier(MPI_COMM_WORLD)
  call fallow_lease_close(lease)
  print "(a)", "all is well"
  call MPI_Finalize()

contains

  subroutine check(holds)
    logical, intent(in) :: holds
    if (.not. holds) error stop fallow_last_error()
  end subroutine

end program
