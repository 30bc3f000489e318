! As resumes.c.
integer(c_int) function squares(call) bind(C, name="fallow_function_squares") result(status)
  use fallow_function
  implicit none
  type(fallow_call), intent(inout) :: call
  type :: progress
    integer :: done = 0
    real(c_double) :: padding(3) = 0
  end type
  type(progress) :: state
  integer(c_int), pointer :: y(:)
  integer :: i, first

  status = fallow_reply(call, y, 5001)
  if (status == 0) status = fallow_restore(call, state)
  if (status /= 0) return
  first = state%done
  do i = first, 4999
    if (i == 2500 .and. first == 0) then
      do while (.not. fallow_should_checkpoint(call))
        call sleep(0)
      end do
      state%done = i
      status = fallow_checkpoint(call, state)
      if (status /= 0) return
      write (0, '(a)') 'saved'
      flush (0)
      call sleep(600)
    end if
    y(i + 1) = i*i
  end do
  y(5001) = first
end function
