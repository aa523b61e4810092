// Command bench measures the product: its speed beside the kernel's own ways to
// bridge, its failovers and its scale. docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"eoib/internal/lab"
)

type commands struct {
	Speed speedCommand `cmd:"" default:"withargs" help:"Compare throughput and latency with kernel VXLAN and a Linux bridge."`
	Serve serveCommand `cmd:"" help:"Be the far end of speed --target."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	parsed := kong.Parse(new(commands), kong.BindTo(ctx, (*context.Context)(nil)))
	err := parsed.Run()
	stop()
	parsed.FatalIfErrorf(err)
}

// withBinaries calls f with daemons built from this checkout, as they are shipped.
func withBinaries(f func(lab.Binaries) error) error {
	if os.Geteuid() != 0 {
		return errors.New("it needs root to make network namespaces: run it with sudo")
	}
	dir, err := os.MkdirTemp("", "eoib-bench-")
	if err != nil {
		return err
	}
	if err := os.Setenv("CGO_ENABLED", "0"); err != nil {
		return err
	}
	progress("building the daemons")
	binaries, err := lab.Build(dir)
	if err == nil {
		err = f(binaries)
	}
	return errors.Join(err, os.RemoveAll(dir))
}

func progress(line string) { fmt.Fprintln(os.Stderr, line) }
