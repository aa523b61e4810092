package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The roles, which are also the names of the programs.
const (
	GatewayRole = "eoibgw"
	HostRole    = "eoibhost"
)

const maxSocketPathLen = len(unix.RawSockaddrUnix{}.Path) - 1

func socketPath(role, socket string) string {
	switch {
	case socket == "":
		return "/run/eoib/" + role + ".sock"
	case strings.HasPrefix(socket, "@"):
		return "./" + socket // or Go would make it abstract, and open to every user
	}
	return socket
}

// listenPrivate binds a socket that only its owner can use.
func listenPrivate(path string) (net.Listener, error) {
	if len(path) > maxSocketPathLen {
		return nil, fmt.Errorf("a socket's path is limited to %d bytes", maxSocketPathLen)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	// Linux gives the file the mode that the socket has when it is bound.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var chmodErr error
		err := conn.Control(func(fd uintptr) { chmodErr = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(err, chmodErr)
	}}
	return config.Listen(context.Background(), "unix", path)
}

// removeStale removes the socket of a daemon that was killed, and nothing else.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("a file that is no socket is in the way")
	}
	conn, err := net.Dial("unix", path)
	switch {
	case err == nil:
		_ = conn.Close() // nothing was sent
		return errors.New("another daemon is using it")
	case errors.Is(err, unix.ECONNREFUSED):
		return os.Remove(path)
	}
	return err
}
