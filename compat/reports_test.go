package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"eoib/eth"
	"eoib/internal/admin"
	"eoib/internal/fabric"
	"eoib/internal/fabric/sim"
	"eoib/internal/lab"
	"eoib/internal/testenv"
)

// Running daemons show what no Go type does: the names of metrics, drop reasons,
// states and doctor's checks.
func TestReportsAndMetrics(t *testing.T) {
	release, today := trees(t)
	keeps(t, reports(t, release, release), reports(t, today, today))
}

// After an upgrade of the package, today's commands meet daemons that still run the release.
func TestTodaysCommandsReadReleasedDaemons(t *testing.T) {
	release, today := trees(t)
	keeps(t, reports(t, release, release), reports(t, release, today))
}

// metricsAddress is on the loopback interface of each daemon's own namespace.
const metricsAddress = "127.0.0.1:9754"

// reports starts a gateway, a member and a host that is refused, and collects what they say.
func reports(t *testing.T, daemons, commands tree) facts {
	n, f := newNetwork(t), facts{}
	gw := n.gateway(daemons, "gw", "--metrics", metricsAddress)
	member := n.host(daemons, 2, "--metrics", metricsAddress)
	keyless, err := n.HostFrom(daemons.Binaries, "keyless")
	check(t, err)
	check(t, keyless.Await(admin.Refused))
	testenv.Eventually(t, func() error {
		hosts, err := gw.Hosts()
		if err == nil && len(hosts.Refusals) == 0 {
			return fmt.Errorf("the gateway lists no refusal: %+v", hosts)
		}
		return err
	})
	n.placed(eth.Untagged, n.mac(member), hostName(member.number), gw, member.agent)

	ask := func(subject, program string, args ...string) {
		t.Helper()
		f.addJSON(t, subject+" ", []byte(commands.run(t, program, append(args, "--json")...)))
	}
	for _, command := range []string{"status", "fdb", "hosts"} {
		ask("eoibgw "+command, "eoibgw", command, "--admin", gw.Socket)
	}
	for _, command := range []string{"status", "fdb"} {
		ask("eoibhost "+command, "eoibhost", command, "--admin", member.agent.Socket)
	}
	ask("refused eoibhost status", "eoibhost", "status", "--admin", keyless.Socket)
	f.addJSON(t, "eoibhost ping ", n.echo(member, "gateway"))
	// doctor's exit status depends on the machine, and its report does not.
	doctor, _ := member.Run(commands.Path("eoibhost"), "doctor", "--json", "--fabric", n.Fabric("doctor"))
	f.addJSON(t, "eoibhost doctor ", []byte(doctor))
	f.addMetrics(t, "eoibgw", gw)
	f.addMetrics(t, "eoibhost", member.agent)

	subnet, err := sim.OpenSubnet(n.Subnet())
	check(t, err)
	check(t, subnet.SetState("gw", fabric.Down), subnet.Close())
	testenv.Eventually(t, func() error {
		if i := n.iface(gw); i.State != admin.Waiting || i.Port == nil || i.Port.State == string(fabric.Active) {
			return fmt.Errorf("the gateway has not seen its port go down: %+v", i)
		}
		return nil
	})
	ask("eoibgw status with its port down", "eoibgw", "status", "--admin", gw.Socket)
	return f
}

// fixedWords are the JSON fields and metric labels whose values scripts compare with.
var fixedWords = []string{"state", "reason", "role", "direction", "link_layer", "name", "vlans"}

// addJSON adds the path and the type of each value in a JSON document.
func (f facts) addJSON(t *testing.T, path string, document json.RawMessage) {
	t.Helper()
	switch document = bytes.TrimSpace(document); {
	case bytes.HasPrefix(document, []byte("{")):
		var object map[string]json.RawMessage
		check(t, json.Unmarshal(document, &object))
		f.add(path, "object")
		for name, value := range object {
			f.addJSON(t, path+"."+name, value)
			if slices.Contains(fixedWords, name) && !strings.HasSuffix(path+"."+name, ".port.name") { // that has the lab's directory
				f.add(path+"."+name, string(value))
			}
		}
	case bytes.HasPrefix(document, []byte("[")):
		var list []json.RawMessage
		check(t, json.Unmarshal(document, &list))
		f.add(path, "list")
		for _, item := range list {
			f.addJSON(t, path+"[]", item)
		}
	default:
		var value json.Token
		if err := json.Unmarshal(document, &value); err != nil {
			t.Fatalf("%s: %v in %q", path, err, document)
		}
		f.add(path, fmt.Sprintf("%T", value))
	}
}

// addMetrics adds the name, the type and the labels of each of a daemon's metrics.
func (f facts) addMetrics(t *testing.T, program string, d *lab.Daemon) {
	t.Helper()
	_, err := request(d, "tcp", metricsAddress, "GET", "/healthz")
	check(t, err)
	text, err := request(d, "tcp", metricsAddress, "GET", "/metrics")
	check(t, err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	check(t, err)
	for name, family := range families {
		subject := program + " metric " + name
		f.add(subject, family.GetType().String())
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				f.add(subject, "label "+label.GetName())
				if slices.Contains(fixedWords, label.GetName()) {
					f.add(subject, fmt.Sprintf("%s=%q", label.GetName(), label.GetValue()))
				}
			}
		}
	}
}
