package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"

	"eoib/internal/admin"
	"eoib/internal/lab"
)

const (
	soakMetrics = "127.0.0.1:9754"
	// What a daemon holds follows its peers and its threads, so flat has some slack.
	memorySlack     = 8 << 20
	descriptorSlack = 4
	goroutineSlack  = 4
)

type soakCommand struct {
	Minutes int    `default:"10" help:"How long to go on; at least 4."`
	Seed    uint64 `default:"1" help:"Seed of the faults."`
}

// health is what must stay flat in a daemon that is never killed.
type health struct {
	lab.Usage
	goroutines int
}

func (c *soakCommand) Run(ctx context.Context) error {
	if c.Minutes < 4 {
		return errors.New("a trend needs at least 4 minutes")
	}
	return withBinaries(func(binaries lab.Binaries) error {
		return withLab(ctx, binaries, func(l *lab.Lab) error { return c.soak(ctx, l) })
	})
}

func (c *soakCommand) soak(ctx context.Context, l *lab.Lab) error {
	// The first gateway and the first host are stopped but never killed, so a leak adds up.
	daemons, hosts, err := soakNetwork(l, time.Duration(c.Minutes)*2*time.Minute)
	if err != nil {
		return err
	}
	survivors, history := []*lab.Daemon{daemons[0], hosts[0]}, make([][]health, 2)
	r, faults := rand.New(rand.NewPCG(c.Seed, 0)), 0
	for minute := 1; minute <= c.Minutes; minute++ {
		for end := time.Now().Add(time.Minute); time.Now().Before(end) && err == nil; faults++ {
			d := daemons[r.IntN(len(daemons))]
			err = errors.Join(ctx.Err(), upset(d, r.IntN(2) == 0 && !slices.Contains(survivors, d), time.Duration(r.ExpFloat64()*float64(2*time.Second))))
			time.Sleep(time.Duration(r.Int64N(int64(time.Second))))
		}
		if err := errors.Join(err, healed(daemons, hosts)); err != nil {
			return fmt.Errorf("in minute %d: %w", minute, err)
		}
		fmt.Printf("minute %2d: healed after %3d faults", minute, faults)
		for i, name := range []string{"gateway", "agent"} {
			h, err := examine(survivors[i])
			if err != nil {
				return err
			}
			history[i] = append(history[i], h)
			fmt.Printf("; %s %.1f MiB, %d descriptors, %d goroutines", name, h.MiB(), h.Descriptors, h.goroutines)
		}
		fmt.Println()
	}
	return errors.Join(flat("gateway", history[0]), flat("agent", history[1]))
}

// soakNetwork has two active gateways, and four hosts whose addresses outlive their
// agents. Each host sends 200 pings of 20 kB a second to the LAN and to the next.
func soakNetwork(l *lab.Lab, atMost time.Duration) (all, hosts []*lab.Daemon, err error) {
	const hostCount = 4
	for i := range 2 {
		d, err := l.Gateway(fmt.Sprint("gw", i), "--allow", "any", "--metrics", soakMetrics)
		if err != nil {
			return nil, nil, err
		}
		all = append(all, d)
	}
	for i := range lab.Station(hostCount) {
		ns, err := l.Namespace(fmt.Sprint("host", i))
		if err != nil {
			return nil, nil, err
		}
		d := ns.Daemon("eoibhost", fmt.Sprint("host", i), "--metrics", soakMetrics)
		if err := inOrder(func() error { return ns.IP("tuntap add eoib0 mode tap") }, d.Launch, func() error { return d.Online(firstHost + i) }); err != nil {
			return nil, nil, err
		}
		for _, target := range []lab.Station{lanStation, firstHost + (i+1)%hostCount} {
			if _, err := ns.Start("sh", "-c", fmt.Sprintf("exec ping -q -i 0.005 -s 20000 -w %.0f %s 2>/dev/null", atMost.Seconds(), target.IPv4())); err != nil {
				return nil, nil, err
			}
		}
		all, hosts = append(all, d), append(hosts, d)
	}
	return all, hosts, nil
}

func upset(d *lab.Daemon, kill bool, length time.Duration) error {
	if d.Ended() {
		return fmt.Errorf("%s ended by itself: %s", d.Process, d.Log())
	}
	if kill {
		d.Kill()
		time.Sleep(length)
		return d.Launch()
	}
	err := d.Signal(syscall.SIGSTOP)
	time.Sleep(length)
	return errors.Join(err, d.Signal(syscall.SIGCONT))
}

func healed(daemons, hosts []*lab.Daemon) (err error) {
	for _, d := range daemons {
		err = errors.Join(err, d.Await(admin.Forwarding))
	}
	for _, host := range hosts {
		for target := lanStation; target < firstHost+lab.Station(len(hosts)) && err == nil; target++ {
			err = reach(host.Namespace, target)
		}
	}
	return err
}

var goroutineCount = regexp.MustCompile(`(?m)^go_goroutines ([0-9]+)$`)

func examine(d *lab.Daemon) (h health, err error) {
	if h.Usage, err = d.Usage(); err != nil {
		return h, err
	}
	var metrics []byte
	err = d.Do(func() error {
		conn, err := net.Dial("tcp4", soakMetrics)
		if err != nil {
			return err
		}
		if _, err = io.WriteString(conn, "GET /metrics HTTP/1.0\r\n\r\n"); err == nil {
			metrics, err = io.ReadAll(conn)
		}
		return errors.Join(err, conn.Close())
	})
	match := goroutineCount.FindSubmatch(metrics)
	if match == nil {
		return h, errors.Join(errors.New("the metrics lack go_goroutines"), err)
	}
	h.goroutines, err = strconv.Atoi(string(match[1]))
	return h, err
}

// flat compares the last reading with the highest of the first half.
func flat(name string, history []health) error {
	var most health
	for _, h := range history[:len(history)/2] {
		most.Resident, most.Descriptors, most.goroutines = max(most.Resident, h.Resident), max(most.Descriptors, h.Descriptors), max(most.goroutines, h.goroutines)
	}
	if last := history[len(history)-1]; last.Resident > most.Resident+memorySlack || last.Descriptors > most.Descriptors+descriptorSlack || last.goroutines > most.goroutines+goroutineSlack {
		return fmt.Errorf("the %s grows", name)
	}
	return nil
}
