! Calls functions.f90 on leased cores, and computes here what no worker is free for.
program caller
  use, intrinsic :: iso_c_binding
  use fallow_client
  implicit none
  integer, parameter :: n = 1000, columns = 16
  integer(c_size_t), parameter :: bytes = n*c_sizeof(0.0_c_double)
  real(c_double), asynchronous :: x(n, columns), y(n, columns)
  type(fallow_lease) :: lease
  type(fallow_remote) :: roots
  type(fallow_pending) :: calls(columns)
  integer :: i

  call check(fallow_lease_open(lease, "functions.so", workers=4, min_workers=1))
  call check(fallow_lease_function(lease, "roots", roots, repeatable=.true.))

  x = reshape([(real(i, c_double)**2, i=1, size(x))], shape(x))
  do i = 1, columns
    call check(fallow_try_submit(roots, x(:, i), bytes, y(:, i), bytes, calls(i)))
    if (.not. fallow_pending_started(calls(i))) y(:, i) = sqrt(x(:, i))
  end do
  do while (any(fallow_pending_started(calls)))
    call check(fallow_pending_wait_any(calls, i))
    call check(fallow_pending_get(calls(i)))
  end do
  print "(a, f0.1)", "sum of the roots: ", sum(y)
  call fallow_lease_close(lease)

contains

  subroutine check(status)
    integer, intent(in) :: status
    if (status /= 0) error stop fallow_last_error()
  end subroutine

end program
