package clib

import (
	"strings"
	"sync"
	"syscall"
	"testing"
	"unsafe"
)

func TestLoadErrorsNameThePackages(t *testing.T) {
	for _, file := range []string{"libeoib-absent.so.1", Libc.File} {
		err := Library{file, "libthing1", "thing"}.Load(map[string]*Func{"no_such_function": new(Func)})
		if err == nil {
			t.Fatalf("%s has no_such_function", file)
		}
		for _, want := range []string{file, "libthing1 (Debian", "thing (RPM)"} {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%q lacks %q", err, want)
			}
		}
	}
}

func TestEachCallHasItsOwnErrno(t *testing.T) {
	var access, closeFD Func
	if err := Libc.Load(map[string]*Func{"access": &access, "close": &closeFD}); err != nil {
		t.Fatal(err)
	}
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			absent, root := []byte("/no/such/file\x00"), []byte("/\x00")
			for range 500 {
				if rc, errno := closeFD.Int(^uintptr(0)); rc != -1 || errno != syscall.EBADF {
					t.Errorf("close(-1) = %d, %v", rc, errno)
				}
				if rc, errno := access.Int(uintptr(unsafe.Pointer(&absent[0])), 0); rc != -1 || errno != syscall.ENOENT {
					t.Errorf("access to nothing = %d, %v", rc, errno)
				}
				if rc, errno := access.Int(uintptr(unsafe.Pointer(&root[0])), 0); rc != 0 || errno != 0 {
					t.Errorf("access to / = %d, %v", rc, errno)
				}
			}
		})
	}
	callers.Wait()
}

func BenchmarkFrame(b *testing.B) {
	var abs Func
	if err := Libc.Load(map[string]*Func{"abs": &abs}); err != nil {
		b.Fatal(err)
	}
	var frame Frame
	b.ReportAllocs()
	for b.Loop() {
		frame.Int(abs, 1, 0, 0)
	}
}
