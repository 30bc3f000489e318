! Lease cores and call functions on them, from Fortran 2018. Compile this file with yours, and link
! with -lfallow. It is <fallow/client.h> with Fortran's strings and arrays: a function that gives a
! status gives 0 for success, and otherwise fallow_last_error() says what went wrong.
module fallow_client
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: fallow_lease, fallow_remote, fallow_pending, FALLOW_NO_WORKERS
  public :: fallow_last_error, fallow_lease_open, fallow_lease_join, fallow_lease_token
  public :: fallow_lease_ready_workers, fallow_lease_function, fallow_lease_close
  public :: fallow_lease_allocate, fallow_free, fallow_invoke, fallow_submit, fallow_try_submit
  public :: fallow_pending_started, fallow_pending_ready, fallow_pending_wait_any
  public :: fallow_pending_get, fallow_pending_cancel

  integer, parameter :: FALLOW_NO_WORKERS = -1

  type :: fallow_lease
    type(c_ptr), private :: handle = c_null_ptr
  end type
  ! A function of a lease.
  type :: fallow_remote
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type :: fallow_pending
    type(c_ptr), private :: handle = c_null_ptr
  end type

  type, bind(C) :: lease_options
    type(c_ptr) :: code = c_null_ptr
    integer(c_int) :: workers = 0, min_workers = 0, cores_per_worker = 0, shared = 0
    integer(c_int64_t) :: memory = 0
    real(c_double) :: time_limit = 0, wait = 0
    type(c_ptr) :: init = c_null_ptr
    integer(c_size_t) :: init_size = 0
    type(c_ptr) :: transport = c_null_ptr, account = c_null_ptr
    type(c_ptr) :: partition = c_null_ptr, sandbox = c_null_ptr
    type(c_ptr) :: nodes = c_null_ptr, exclude = c_null_ptr
    integer(c_int) :: spread = 0
    type(c_ptr) :: wrapper = c_null_ptr
    integer(c_int) :: wait_for_debugger = 0
    real(c_double) :: longest_pause = 0
  end type

  type, bind(C) :: call_options
    real(c_double) :: timeout = 0
    integer(c_int) :: retries = 0, repeatable = 0
  end type

  interface
    integer(c_size_t) function c_strlen(text) bind(C, name="strlen")
      import
      type(c_ptr), value :: text
    end function
    type(c_ptr) function c_last_error() bind(C, name="fallow_last_error")
      import
    end function
    integer(c_int) function c_open(options, lease) bind(C, name="fallow_lease_open")
      import
      type(lease_options), intent(in) :: options
      type(c_ptr), intent(out) :: lease
    end function
    integer(c_int) function c_join(token, lease) bind(C, name="fallow_lease_join")
      import
      character(kind=c_char), intent(in) :: token(*)
      type(c_ptr), intent(out) :: lease
    end function
    integer(c_int) function c_token(lease, token) bind(C, name="fallow_lease_token")
      import
      type(c_ptr), value :: lease
      type(c_ptr), intent(out) :: token
    end function
    integer(c_int) function c_ready_workers(lease) bind(C, name="fallow_lease_ready_workers")
      import
      type(c_ptr), value :: lease
    end function
    integer(c_int) function c_function(lease, name, options, function) &
      bind(C, name="fallow_lease_function")
      import
      type(c_ptr), value :: lease
      character(kind=c_char), intent(in) :: name(*)
      type(call_options), intent(in) :: options
      type(c_ptr), intent(out) :: function
    end function
    integer(c_int) function c_allocate(lease, size, memory) bind(C, name="fallow_lease_allocate")
      import
      type(c_ptr), value :: lease
      integer(c_size_t), value :: size
      type(c_ptr), intent(out) :: memory
    end function
    subroutine fallow_free(memory) bind(C, name="fallow_free")
      import
      type(c_ptr), value :: memory
    end subroutine
    subroutine c_close(lease) bind(C, name="fallow_lease_close")
      import
      type(c_ptr), value :: lease
    end subroutine
    integer(c_int) function c_check_size(values, count, bytes, name) &
      bind(C, name="fallow_detail_check_size")
      import
      type(*), intent(in) :: values(..)
      integer(c_size_t), value :: count, bytes
      character(kind=c_char), intent(in) :: name(*)
    end function
    integer(c_int) function c_invoke(function, in, in_size, out, out_size, written) &
      bind(C, name="fallow_invoke")
      import
      type(c_ptr), value :: function, in, out
      integer(c_size_t), value :: in_size, out_size
      integer(c_size_t), intent(out), optional :: written
    end function
    integer(c_int) function c_submit(function, in, in_size, out, out_size, pending) &
      bind(C, name="fallow_submit")
      import
      type(c_ptr), value :: function, in, out
      integer(c_size_t), value :: in_size, out_size
      type(c_ptr), intent(out) :: pending
    end function
    integer(c_int) function c_try_submit(function, in, in_size, out, out_size, pending) &
      bind(C, name="fallow_try_submit")
      import
      type(c_ptr), value :: function, in, out
      integer(c_size_t), value :: in_size, out_size
      type(c_ptr), intent(out) :: pending
    end function
    integer(c_int) function c_ready(pending) bind(C, name="fallow_pending_ready")
      import
      type(c_ptr), value :: pending
    end function
    integer(c_int) function c_wait_any(pending, count, place) bind(C, name="fallow_pending_wait_any")
      import
      type(c_ptr), intent(in) :: pending(*)
      integer(c_size_t), value :: count
      integer(c_size_t), intent(inout) :: place
    end function
    integer(c_int) function c_get(pending, written) bind(C, name="fallow_pending_get")
      import
      type(c_ptr), intent(inout) :: pending
      integer(c_size_t), intent(out), optional :: written
    end function
    subroutine c_cancel(pending) bind(C, name="fallow_pending_cancel")
      import
      type(c_ptr), intent(inout) :: pending
    end subroutine
  end interface

contains

  function from_c(pointer) result(text)
    type(c_ptr), intent(in) :: pointer
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    text = ""
    if (.not. c_associated(pointer)) return
    call c_f_pointer(pointer, letters, [c_strlen(pointer)])
    text = transfer(letters, repeat(" ", size(letters)))
  end function

  ! Where `text` is in C's form, for as long as `keep` lives.
  type(c_ptr) function to_c(keep, text)
    character(:, kind=c_char), allocatable, target, intent(out) :: keep
    character(*), intent(in), optional :: text
    to_c = c_null_ptr
    if (.not. present(text)) return
    keep = trim(text)//c_null_char
    to_c = c_loc(keep)
  end function

  ! A section with gaps gives a null pointer, which the library refuses: a packed copy would be
  ! gone before the call had ended.
  type(c_ptr) function address(values)
    type(*), target, intent(in) :: values(..)
    address = c_null_ptr
    if (is_contiguous(values) .and. size(values, kind=c_size_t) > 0) address = c_loc(values)
  end function

  ! A count of bytes that is too large would reach the next column.
  integer function check_sizes(in, in_size, out, out_size) result(status)
    type(*), intent(in) :: in(..), out(..)
    integer(c_size_t), intent(in) :: in_size, out_size
    status = c_check_size(in, size(in, kind=c_size_t), in_size, "in"//c_null_char)
    if (status == 0) status = c_check_size(out, size(out, kind=c_size_t), out_size, "out"//c_null_char)
  end function

  function fallow_last_error() result(text)
    character(:), allocatable :: text
    text = from_c(c_last_error())
  end function

  ! Times are in seconds, and `memory` in bytes.
  integer function fallow_lease_open(lease, code, workers, min_workers, cores_per_worker, shared, &
                                     memory, time_limit, wait, init, transport, account, &
                                     partition, sandbox, nodes, exclude, spread, wrapper, &
                                     wait_for_debugger, longest_pause)
    type(fallow_lease), intent(out) :: lease
    character(*), intent(in) :: code
    integer, intent(in), optional :: workers, min_workers, cores_per_worker
    logical, intent(in), optional :: shared, spread, wait_for_debugger
    integer(c_int64_t), intent(in), optional :: memory
    real(c_double), intent(in), optional :: time_limit, wait, longest_pause
    character(*), target, intent(in), optional :: init
    character(*), intent(in), optional :: transport, account, partition, sandbox, nodes, exclude, wrapper
    character(:, kind=c_char), allocatable, target :: text1, text2, text3, text4, text5, text6, text7, text8
    type(lease_options) :: options
    options%code = to_c(text1, code)
    options%transport = to_c(text2, transport)
    options%account = to_c(text3, account)
    options%partition = to_c(text4, partition)
    options%sandbox = to_c(text5, sandbox)
    options%nodes = to_c(text6, nodes)
    options%exclude = to_c(text7, exclude)
    options%wrapper = to_c(text8, wrapper)
    if (present(wait_for_debugger)) options%wait_for_debugger = merge(1, 0, wait_for_debugger)
    if (present(longest_pause)) options%longest_pause = merge(longest_pause, -1d0, longest_pause > 0)
    if (present(workers)) options%workers = workers
    if (present(min_workers)) options%min_workers = merge(FALLOW_NO_WORKERS, min_workers, min_workers == 0)
    if (present(cores_per_worker)) options%cores_per_worker = cores_per_worker
    if (present(shared)) options%shared = merge(1, 0, shared)
    if (present(spread)) options%spread = merge(1, 0, spread)
    if (present(memory)) options%memory = memory
    if (present(time_limit)) options%time_limit = time_limit
    if (present(wait)) options%wait = wait
    if (present(init)) options%init_size = len(init)
    if (options%init_size > 0) options%init = c_loc(init)
    fallow_lease_open = c_open(options, lease%handle)
  end function

  integer function fallow_lease_join(lease, token)
    type(fallow_lease), intent(out) :: lease
    character(*), intent(in) :: token
    fallow_lease_join = c_join(token//c_null_char, lease%handle)
  end function

  integer function fallow_lease_token(lease, token)
    type(fallow_lease), intent(in) :: lease
    character(:), allocatable, intent(out) :: token
    type(c_ptr) :: text
    fallow_lease_token = c_token(lease%handle, text)
    token = from_c(text)
  end function

  integer function fallow_lease_ready_workers(lease)
    type(fallow_lease), intent(in) :: lease
    fallow_lease_ready_workers = c_ready_workers(lease%handle)
  end function

  integer function fallow_lease_function(lease, name, function, timeout, retries, repeatable)
    type(fallow_lease), intent(in) :: lease
    character(*), intent(in) :: name
    type(fallow_remote), intent(out) :: function
    real(c_double), intent(in), optional :: timeout
    integer, intent(in), optional :: retries
    logical, intent(in), optional :: repeatable
    type(call_options) :: options
    if (present(timeout)) options%timeout = timeout
    if (present(retries)) options%retries = retries
    if (present(repeatable)) options%repeatable = merge(1, 0, repeatable)
    fallow_lease_function = c_function(lease%handle, trim(name)//c_null_char, options, function%handle)
  end function

  ! Give `memory` to c_f_pointer, and in the end to fallow_free.
  integer function fallow_lease_allocate(lease, bytes, memory)
    type(fallow_lease), intent(in) :: lease
    integer(c_size_t), intent(in) :: bytes
    type(c_ptr), intent(out) :: memory
    fallow_lease_allocate = c_allocate(lease%handle, bytes, memory)
  end function

  subroutine fallow_lease_close(lease)
    type(fallow_lease), intent(inout) :: lease
    call c_close(lease%handle)
    lease%handle = c_null_ptr
  end subroutine

  ! `in` and `out` are scalars or contiguous arrays of any type, with their sizes in bytes.
  integer function fallow_invoke(function, in, in_size, out, out_size, written)
    type(fallow_remote), intent(in) :: function
    type(*), target, intent(in) :: in(..)
    type(*), target, intent(inout) :: out(..)
    integer(c_size_t), intent(in) :: in_size, out_size
    integer(c_size_t), intent(out), optional :: written
    fallow_invoke = check_sizes(in, in_size, out, out_size)
    if (fallow_invoke /= 0) return
    fallow_invoke = c_invoke(function%handle, address(in), in_size, address(out), out_size, written)
  end function

  ! Declare `in` and `out` as asynchronous, as for MPI_Isend: they are borrowed until the call ends.
  integer function fallow_submit(function, in, in_size, out, out_size, pending)
    type(fallow_remote), intent(in) :: function
    type(*), target, asynchronous, intent(in) :: in(..)
    type(*), target, asynchronous, intent(inout) :: out(..)
    integer(c_size_t), intent(in) :: in_size, out_size
    type(fallow_pending), intent(out) :: pending
    fallow_submit = check_sizes(in, in_size, out, out_size)
    if (fallow_submit /= 0) return
    fallow_submit = c_submit(function%handle, address(in), in_size, address(out), out_size, &
                             pending%handle)
  end function

  ! Never blocks. fallow_pending_started tells whether a worker took the call.
  integer function fallow_try_submit(function, in, in_size, out, out_size, pending)
    type(fallow_remote), intent(in) :: function
    type(*), target, asynchronous, intent(in) :: in(..)
    type(*), target, asynchronous, intent(inout) :: out(..)
    integer(c_size_t), intent(in) :: in_size, out_size
    type(fallow_pending), intent(out) :: pending
    fallow_try_submit = check_sizes(in, in_size, out, out_size)
    if (fallow_try_submit /= 0) return
    fallow_try_submit = c_try_submit(function%handle, address(in), in_size, address(out), &
                                     out_size, pending%handle)
  end function

  elemental logical function fallow_pending_started(pending)
    type(fallow_pending), intent(in) :: pending
    fallow_pending_started = c_associated(pending%handle)
  end function

  logical function fallow_pending_ready(pending)
    type(fallow_pending), intent(in) :: pending
    fallow_pending_ready = c_ready(pending%handle) /= 0
  end function

  ! `place` counts from 1.
  integer function fallow_pending_wait_any(pending, place)
    type(fallow_pending), intent(in) :: pending(:)
    integer, intent(out) :: place
    type(c_ptr) :: handles(size(pending))
    integer(c_size_t) :: from_zero
    handles = pending%handle
    from_zero = -1
    fallow_pending_wait_any = c_wait_any(handles, size(handles, kind=c_size_t), from_zero)
    place = int(from_zero) + 1
  end function

  integer function fallow_pending_get(pending, written)
    type(fallow_pending), intent(inout) :: pending
    integer(c_size_t), intent(out), optional :: written
    fallow_pending_get = c_get(pending%handle, written)
  end function

  subroutine fallow_pending_cancel(pending)
    type(fallow_pending), intent(inout) :: pending
    call c_cancel(pending%handle)
  end subroutine

end module
