! Write a Fallow function in Fortran 2018. Compile this file with yours: it links to nothing.
!
!   integer(c_int) function scale(call) bind(C, name="fallow_function_scale")
!     use fallow_function
!     type(fallow_call), intent(inout) :: call
!     real(c_double), pointer :: x(:), y(:)
!     call fallow_input(call, x)
!     scale = fallow_reply(call, y, size(x))
!     if (scale == 0) y = 2 * x
!   end function
module fallow_function
  use, intrinsic :: iso_c_binding
  implicit none
  private :: services, reply_service, fail_service, sizes, reply_room
  private :: order, perform_service, perform, address, bytes_of, ASK, SAVE, FIND, READ
  private :: input_doubles, input_floats, input_integers, input_longs, input_letters
  private :: reply_doubles, reply_floats, reply_integers, reply_longs, reply_letters

  integer(c_int), parameter :: FALLOW_NO_ROOM = -1

  ! As in <fallow/function.h>. For a derived type, pass `input` to c_f_pointer.
  type, bind(C) :: fallow_call
    integer(c_size_t) :: size
    type(c_ptr) :: input
    integer(c_size_t) :: input_size
    type(c_ptr) :: services
  end type

  type, bind(C) :: services
    integer(c_size_t) :: size
    type(c_funptr) :: reply, fail, borrow, perform
  end type

  type, bind(C) :: order
    integer(c_int) :: what, peer = 0, tag = 0, kind = 0
    type(c_ptr) :: in = c_null_ptr, out = c_null_ptr
    integer(c_size_t) :: count = 0
    integer(c_int64_t) :: number = 0, op(3) = 0
  end type
  integer(c_int), parameter :: ASK = 22, SAVE = 23, FIND = 24, READ = 25

  interface
    type(c_ptr) function reply_service(call, size) bind(C, name="")
      import
      type(fallow_call), intent(inout) :: call
      integer(c_size_t), value :: size
    end function
    integer(c_int) function fail_service(call, message) bind(C, name="")
      import
      type(fallow_call), intent(inout) :: call
      character(kind=c_char), intent(in) :: message(*)
    end function
    integer(c_int) function perform_service(call, what) bind(C, name="")
      import
      type(fallow_call), intent(inout) :: call
      type(order), intent(inout) :: what
    end function
  end interface

  ! call fallow_input(call, array): points the array at the input, which is read-only.
  interface fallow_input
    module procedure input_doubles, input_floats, input_integers, input_longs, input_letters
  end interface

  ! status = fallow_reply(call, array, count): points the array at room for the reply. It gives 0,
  ! or FALLOW_NO_ROOM for the function to return.
  interface fallow_reply
    module procedure reply_doubles, reply_floats, reply_integers, reply_longs, reply_letters
  end interface

contains

  ! Room for a reply of any type, or a null pointer.
  type(c_ptr) function fallow_reply_bytes(call, bytes)
    type(fallow_call), intent(inout) :: call
    integer(c_size_t), intent(in) :: bytes
    type(services), pointer :: table
    procedure(reply_service), pointer :: reply
    call c_f_pointer(call%services, table)
    call c_f_procpointer(table%reply, reply)
    fallow_reply_bytes = reply(call, bytes)
  end function

  ! Records why the call failed, and gives the status for the function to return.
  integer(c_int) function fallow_fail(call, message)
    type(fallow_call), intent(inout) :: call
    character(*), intent(in) :: message
    type(services), pointer :: table
    procedure(fail_service), pointer :: fail
    call c_f_pointer(call%services, table)
    call c_f_procpointer(table%fail, fail)
    fallow_fail = fail(call, trim(message)//c_null_char)
  end function

  ! Whether a checkpoint is due, or the worker is about to end.
  logical function fallow_should_checkpoint(call)
    type(fallow_call), intent(inout) :: call
    type(order) :: question
    question = order(ASK)
    fallow_should_checkpoint = .false.
    if (perform(call, question) == 0) fallow_should_checkpoint = question%peer /= 0
  end function

  ! Saves a number, an array or a value of a derived type that has no pointer and nothing allocatable.
  integer(c_int) function fallow_checkpoint(call, state)
    type(fallow_call), intent(inout) :: call
    class(*), dimension(..), contiguous, target, intent(in) :: state
    type(order) :: saving
    saving = order(SAVE, in=address(state), count=bytes_of(state))
    fallow_checkpoint = perform(call, saving)
  end function

  ! Sets `state` to what an earlier try has saved, and leaves it alone if none has.
  integer(c_int) function fallow_restore(call, state) result(status)
    type(fallow_call), intent(inout) :: call
    class(*), dimension(..), contiguous, target, intent(inout) :: state
    type(order) :: found
    found = order(FIND)
    status = perform(call, found)
    if (status /= 0 .or. found%count == 0) return
    found = order(READ, out=address(state), count=bytes_of(state))
    status = perform(call, found)
  end function

  type(c_ptr) function address(state)
    type(*), dimension(..), target, intent(in) :: state
    address = c_loc(state)
  end function

  integer(c_size_t) function bytes_of(state)
    class(*), dimension(..), intent(in) :: state
    bytes_of = storage_size(state, c_size_t)/8*size(state, kind=c_size_t)
  end function

  integer(c_int) function perform(call, what)
    type(fallow_call), intent(inout) :: call
    type(order), intent(inout) :: what
    type(services), pointer :: table
    procedure(perform_service), pointer :: service
    call c_f_pointer(call%services, table)
    call c_f_procpointer(table%perform, service)
    perform = service(call, what)
  end function

  ! The shape of the input, as values of that many bits.
  function sizes(call, bits)
    type(fallow_call), intent(in) :: call
    integer, intent(in) :: bits
    integer(c_size_t) :: sizes(1)
    sizes = call%input_size/(bits/8)
  end function

  integer(c_int) function reply_room(call, count, bits, room)
    type(fallow_call), intent(inout) :: call
    integer, intent(in) :: count, bits
    type(c_ptr), intent(out) :: room
    room = fallow_reply_bytes(call, int(max(count, 0), c_size_t)*(bits/8))
    reply_room = merge(0_c_int, FALLOW_NO_ROOM, c_associated(room))
  end function

  subroutine input_doubles(call, values)
    type(fallow_call), intent(in) :: call
    real(c_double), pointer, intent(out) :: values(:)
    call c_f_pointer(call%input, values, sizes(call, storage_size(values)))
  end subroutine

  integer(c_int) function reply_doubles(call, values, count) result(status)
    type(fallow_call), intent(inout) :: call
    real(c_double), pointer, intent(out) :: values(:)
    integer, intent(in) :: count
    type(c_ptr) :: room
    status = reply_room(call, count, storage_size(values), room)
    call c_f_pointer(room, values, [merge(max(count, 0), 0, status == 0)])
  end function

  subroutine input_floats(call, values)
    type(fallow_call), intent(in) :: call
    real(c_float), pointer, intent(out) :: values(:)
    call c_f_pointer(call%input, values, sizes(call, storage_size(values)))
  end subroutine

  integer(c_int) function reply_floats(call, values, count) result(status)
    type(fallow_call), intent(inout) :: call
    real(c_float), pointer, intent(out) :: values(:)
    integer, intent(in) :: count
    type(c_ptr) :: room
    status = reply_room(call, count, storage_size(values), room)
    call c_f_pointer(room, values, [merge(max(count, 0), 0, status == 0)])
  end function

  subroutine input_integers(call, values)
    type(fallow_call), intent(in) :: call
    integer(c_int), pointer, intent(out) :: values(:)
    call c_f_pointer(call%input, values, sizes(call, storage_size(values)))
  end subroutine

  integer(c_int) function reply_integers(call, values, count) result(status)
    type(fallow_call), intent(inout) :: call
    integer(c_int), pointer, intent(out) :: values(:)
    integer, intent(in) :: count
    type(c_ptr) :: room
    status = reply_room(call, count, storage_size(values), room)
    call c_f_pointer(room, values, [merge(max(count, 0), 0, status == 0)])
  end function

  subroutine input_longs(call, values)
    type(fallow_call), intent(in) :: call
    integer(c_int64_t), pointer, intent(out) :: values(:)
    call c_f_pointer(call%input, values, sizes(call, storage_size(values)))
  end subroutine

  integer(c_int) function reply_longs(call, values, count) result(status)
    type(fallow_call), intent(inout) :: call
    integer(c_int64_t), pointer, intent(out) :: values(:)
    integer, intent(in) :: count
    type(c_ptr) :: room
    status = reply_room(call, count, storage_size(values), room)
    call c_f_pointer(room, values, [merge(max(count, 0), 0, status == 0)])
  end function

  subroutine input_letters(call, values)
    type(fallow_call), intent(in) :: call
    character(kind=c_char), pointer, intent(out) :: values(:)
    call c_f_pointer(call%input, values, sizes(call, storage_size(values)))
  end subroutine

  integer(c_int) function reply_letters(call, values, count) result(status)
    type(fallow_call), intent(inout) :: call
    character(kind=c_char), pointer, intent(out) :: values(:)
    integer, intent(in) :: count
    type(c_ptr) :: room
    status = reply_room(call, count, storage_size(values), room)
    call c_f_pointer(room, values, [merge(max(count, 0), 0, status == 0)])
  end function

end module
