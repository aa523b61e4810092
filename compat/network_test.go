package compat

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"eoib/eth"
	"eoib/internal/admin"
	"eoib/internal/lab"
	"eoib/internal/testenv"
)

// network is a lab that belongs to one test. All its daemons have one key.
type network struct {
	*lab.Lab
	t       *testing.T
	keyFile string
}

func newNetwork(t *testing.T) network {
	t.Helper()
	testenv.Root(t)
	testenv.Programs(t, "ip", "ping")
	l, err := lab.New("") // each daemon names its own binaries
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			for _, p := range l.Processes() {
				t.Logf("%s\n%s", p, p.Log())
			}
		}
		check(t, l.Close())
	})
	n := network{l, t, filepath.Join(l.Dir, "network.key")}
	check(t, os.WriteFile(n.keyFile, []byte(firstKey), 0o600))
	return n
}

// gateway starts a gateway with an MTU of 9000, and waits until it forwards. Its
// timers keep a busy machine from being taken for a fault.
func (n network) gateway(from tree, name string, flags ...string) *lab.Daemon {
	n.t.Helper()
	d, err := n.GatewayFrom(from.Binaries, name, slices.Concat(
		[]string{"--key-file", n.keyFile, "--mtu", "9000", "--heartbeat", "1s", "--refresh", "200ms", "--expiry", "2m"}, flags)...)
	check(n.t, err)
	check(n.t, n.LAN.IP("link set "+name+" mtu 9000"), d.IP("link set up0 mtu 9000"), d.Await(admin.Forwarding))
	return d
}

// station is a machine with an address, and its agent if it has one.
type station struct {
	*lab.Namespace
	number lab.Station
	agent  *lab.Daemon
}

func (n network) lan() station { return station{Namespace: n.LAN, number: 1} }

func hostName(number lab.Station) string { return fmt.Sprint("host", number) }

// host starts an agent, and waits until it forwards.
func (n network) host(from tree, number lab.Station, flags ...string) station {
	n.t.Helper()
	d, err := n.HostFrom(from.Binaries, hostName(number), append(flags, "--key-file", n.keyFile)...)
	check(n.t, err)
	check(n.t, d.Online(number))
	return station{d.Namespace, number, d}
}

// reaches waits until a ping is answered.
func (n network) reaches(from, to station, flags ...string) {
	n.t.Helper()
	testenv.Eventually(n.t, func() error {
		_, err := from.Run(slices.Concat([]string{"ping", "-n", "-c", "1", "-W", "0.5"}, flags, []string{to.number.IPv4().String()})...)
		return err
	})
}

// connection is both ends of a TCP connection.
type connection struct {
	t              *testing.T
	client, server net.Conn
}

func (n network) connect(from, to station) connection {
	n.t.Helper()
	n.reaches(from, to)
	c := connection{t: n.t}
	var listener net.Listener
	check(n.t, to.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(to.number.IPv4(), 0)))
		return err
	}))
	check(n.t, from.Do(func() (err error) {
		c.client, err = net.DialTimeout("tcp", listener.Addr().String(), testenv.Patience)
		return err
	}))
	var err error
	c.server, err = listener.Accept()
	check(n.t, err, listener.Close())
	n.t.Cleanup(func() { check(n.t, c.client.Close(), c.server.Close()) })
	return c
}

// exchange sends a mebibyte each way, which must arrive intact.
func (c connection) exchange() {
	c.t.Helper()
	check(c.t, transfer(c.client, c.server))
	check(c.t, transfer(c.server, c.client))
}

func transfer(from, to net.Conn) error {
	sent, arrived := make([]byte, 1<<20), make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent) // it cannot fail
	deadline := time.Now().Add(testenv.Patience)
	if err := errors.Join(from.SetDeadline(deadline), to.SetDeadline(deadline)); err != nil {
		return err
	}
	written := make(chan error, 1)
	go func() {
		_, err := from.Write(sent)
		written <- err
	}()
	_, err := io.ReadFull(to, arrived)
	if err == nil && !bytes.Equal(sent, arrived) {
		err = fmt.Errorf("the bytes from %s to %s arrived changed", from.LocalAddr(), to.LocalAddr())
	}
	return errors.Join(err, <-written)
}

func (n network) iface(d *lab.Daemon) admin.Interface {
	n.t.Helper()
	status, err := d.Status()
	check(n.t, err)
	return status.Interfaces[0]
}

func (n network) mac(host station) eth.MAC {
	n.t.Helper()
	mac, err := eth.ParseMAC(n.iface(host.agent).MAC)
	check(n.t, err)
	return mac
}

// echo has a host's agent test the fabric to a target, and returns the answer as JSON.
func (n network) echo(from station, target string) []byte {
	n.t.Helper()
	var answer []byte
	testenv.Eventually(n.t, func() (err error) {
		answer, err = request(from.agent, "unix", from.agent.Socket, "POST", "/ping?target="+target)
		return err
	})
	return answer
}

// request makes an HTTP request from a daemon's namespace.
func request(d *lab.Daemon, family, address, method, path string) ([]byte, error) {
	dial := func(context.Context, string, string) (conn net.Conn, err error) {
		err = d.Do(func() (err error) {
			conn, err = net.Dial(family, address)
			return err
		})
		return conn, err
	}
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}, Timeout: 5 * time.Second}
	question, err := http.NewRequest(method, "http://daemon"+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(question)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s of %s: %s: %s", method, path, d.Binary, response.Status, body)
	}
	return body, errors.Join(err, response.Body.Close())
}
