! Functions in Fortran. docs/fortran.md has the commands that build this, and caller.f90.

! Takes numbers, and replies with their square roots.
integer(c_int) function roots(call) bind(C, name="fallow_function_roots")
  use fallow_function
  implicit none
  type(fallow_call), intent(inout) :: call
  real(c_double), pointer :: x(:), y(:)

  call fallow_input(call, x)
  if (size(x) == 0) stop "old code does this"
  if (any(x < 0)) then
    roots = fallow_fail(call, "a number is negative")
    return
  end if
  roots = fallow_reply(call, y, size(x))
  if (roots == 0) y = sqrt(x)
end function
