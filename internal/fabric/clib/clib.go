// Package clib calls C libraries that are loaded at run time, so that the
// project builds without a C compiler and starts where rdma-core is absent.
package clib

import (
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Library names a shared library and the packages that install it.
type Library struct {
	File, Debian, RPM string
}

// The libraries of rdma-core.
var (
	Verbs = Library{File: "libibverbs.so.1", Debian: "libibverbs1 and ibverbs-providers", RPM: "libibverbs"}
	UMAD  = Library{File: "libibumad.so.3", Debian: "libibumad3", RPM: "libibumad"}
)

// Load loads l for the life of the process, and finds each named function.
func (l Library) Load(funcs map[string]*Func) error {
	if err := loadLibc(); err != nil {
		return err
	}
	return l.load(funcs)
}

func (l Library) load(funcs map[string]*Func) error {
	// The loader keeps its error message for each thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	lib, err := purego.Dlopen(l.File, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return fmt.Errorf("load %w; install %s (Debian, Ubuntu) or %s (RPM)", err, l.Debian, l.RPM)
	}
	for name, f := range funcs {
		addr, err := purego.Dlsym(lib, name)
		if err != nil {
			return fmt.Errorf("load %s: it has no %s; upgrade %s (Debian, Ubuntu) or %s (RPM), since EoIB needs rdma-core 32 or later", l.File, name, l.Debian, l.RPM)
		}
		*f = Func(addr)
	}
	return nil
}

var errnoLocation Func

// Libc is the C library itself.
var Libc = Library{File: "libc.so.6", Debian: "libc6", RPM: "glibc"}

var loadLibc = sync.OnceValue(func() error {
	return Libc.load(map[string]*Func{"__errno_location": &errnoLocation})
})

// Func is the address of a C function whose arguments are integers or pointers.
type Func uintptr

// Call returns f's result and the errno that it left. As with a system call, a
// pointer must be converted to uintptr in the argument list itself.
//
//go:uintptrescapes
func (f Func) Call(args ...uintptr) (uintptr, syscall.Errno) {
	runtime.LockOSThread() // errno belongs to the thread
	defer runtime.UnlockOSThread()
	location, _, _ := purego.SyscallN(uintptr(errnoLocation))
	errno := At[int32](location)
	*errno = 0
	result, _, _ := purego.SyscallN(uintptr(f), args...)
	return result, syscall.Errno(*errno)
}

// Int calls a function that returns an int, which fills only half a register.
//
//go:uintptrescapes
func (f Func) Int(args ...uintptr) (int, syscall.Errno) {
	result, errno := f.Call(args...)
	return int(int32(result)), errno
}

// Do calls a function that returns nothing of use.
//
//go:uintptrescapes
func (f Func) Do(args ...uintptr) { purego.SyscallN(uintptr(f), args...) }

// Frame holds arguments for one goroutine, so that its calls do not allocate.
type Frame [3]uintptr

// Int calls f without reading errno. Pointers must lie outside Go's memory.
func (fr *Frame) Int(f Func, a, b, c uintptr) int {
	*fr = Frame{a, b, c}
	result, _, _ := purego.SyscallN(uintptr(f), fr[:]...)
	return int(int32(result))
}

// At views the C memory at addr as a T.
func At[T any](addr uintptr) *T { return *(**T)(unsafe.Pointer(&addr)) }
