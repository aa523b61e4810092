package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"eoib/internal/admin"
	"eoib/internal/lab"
)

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

// withLab calls f with a lab, which it removes afterwards or as soon as ctx ends.
func withLab(ctx context.Context, binaries lab.Binaries, f func(*lab.Lab) error) error {
	l, err := lab.New(binaries)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() {
		for _, p := range l.Processes() {
			p.Kill()
		}
	})()
	return errors.Join(f(l), ctx.Err(), l.Close())
}

// populate starts gateways gw0, gw1 and so on in falling priority, and then hosts
// from station 2 up. It returns once the hosts send directly.
func populate(l *lab.Lab, gateways, hosts int) (gws, agents []*lab.Daemon, err error) {
	for i := range gateways {
		d, err := l.Gateway(fmt.Sprint("gw", i), "--allow", "any", "--priority", fmt.Sprint(100-i))
		if err == nil {
			err = d.Await(admin.Forwarding)
		}
		if err != nil {
			return nil, nil, err
		}
		gws = append(gws, d)
	}
	for i := range hosts {
		d, err := l.Host(fmt.Sprint("host", i))
		if err == nil {
			err = d.Online(firstHost + lab.Station(i))
		}
		if err != nil {
			return nil, nil, err
		}
		agents = append(agents, d)
	}
	time.Sleep(relayTime)
	return gws, agents, nil
}

const (
	lanStation lab.Station = 1
	firstHost  lab.Station = 2
	// relayTime is a little over how long a new vNIC sends through its gateway.
	relayTime = 1200 * time.Millisecond
)

// reach waits until a ping is answered.
func reach(from *lab.Namespace, to lab.Station) error {
	_, err := from.Run("ping", "-n", "-c", "1", "-i", "0.2", "-w", "30", to.IPv4().String())
	return err
}
