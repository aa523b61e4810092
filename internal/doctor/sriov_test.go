package doctor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/vishvananda/netlink"
)

// No machine that runs the tests has SR-IOV, so this lays out what sysfs would show.
func TestVirtualFunctionsAreFound(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		"pci/pf/net/eth0/ifindex": "2", "pci/pf/vendor": "0x15b3\n", "pci/pf/device": "0x1017\n",
		"pci/mellanox/vendor": "0x15b3\n", "pci/mellanox/device": "0x1018\n", "pci/other/vendor": "0x8086\n", "pci/other/device": "0x1018\n",
	} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o644))
	}
	for name, target := range map[string]string{
		"pci/pf/virtfn0": "../vf0", "pci/pf/virtfn1": "../vf1", "pci/vf0/physfn": "../pf", "pci/vf1/physfn": "../pf", "pci/intel/driver": "../../drivers/iavf",
		"net/eth0/device": "../../pci/pf", "net/eth1/device": "../../pci/vf1", "net/eth2/device": "../../pci/intel",
		"net/eth3/device": "../../pci/mellanox", "net/eth4/device": "../../pci/other",
	} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		must(t, os.Symlink(target, filepath.Join(root, name)))
	}
	want := map[string]virtualFunction{"eth1": {"eth1", "eth0", "1"}, "eth2": {name: "eth2"}, "eth3": {name: "eth3"}}
	for _, name := range []string{"eth0", "eth1", "eth2", "eth3", "eth4", "veth0"} {
		wanted, wantVF := want[name]
		if got, isVF := findVirtualFunction(filepath.Join(root, "net"), name); isVF != wantVF || isVF && got != wanted {
			t.Errorf("%s is %+v, %t", name, got, isVF)
		}
	}
}

func TestOnlyATrustedVirtualFunctionPasses(t *testing.T) {
	const cure = "ip link set eth0 vf 1 trust on spoofchk off"
	for _, c := range []struct {
		settings *netlink.VfInfo
		want     outcome
		text     string
	}{
		{nil, notes, cure},
		{&netlink.VfInfo{Trust: 1<<32 - 1}, notes, cure},
		{&netlink.VfInfo{}, fails, cure},
		{&netlink.VfInfo{Trust: 1, Spoofchk: true}, fails, cure},
		{&netlink.VfInfo{Trust: 1}, passes, "trusted"},
	} {
		s := step{name: "vf", run: func() (string, error) { return virtualFunction{"eth1", "eth0", "1"}.judge(c.settings) }}
		expect(t, []Check{s.check(nil)}, "vf", c.want, c.text)
	}
}
