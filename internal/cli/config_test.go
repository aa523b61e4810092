package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"eoib/eth"
	"eoib/gateway"
	"eoib/ib"
	"eoib/internal/admin"
	"eoib/settings"
	"eoib/vnic"
)

var (
	gatewayRole = Role[gateway.Config]{Name: admin.GatewayRole, Default: gateway.DefaultConfig}
	hostRole    = Role[vnic.Config]{Name: admin.HostRole, Default: vnic.DefaultConfig}
)

type outcome struct {
	status         int
	stdout, stderr string
}

func command[C any, P Config[C]](t testing.TB, role Role[C], args ...string) outcome {
	var stdout, stderr bytes.Buffer
	status := execute[C, P](t.Context(), role, args, &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.String()}
}

func writeFile(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func configFile(t testing.TB, text string) string {
	return writeFile(t, filepath.Join(t.TempDir(), "c.toml"), text)
}

// configured returns the settings that run hands to the role.
func configured[C any, P Config[C]](t *testing.T, role Role[C], text string, flags ...string) (config C) {
	t.Helper()
	role.Run = func(_ context.Context, c C, _ <-chan C) error {
		config = c
		return nil
	}
	if got := command[C, P](t, role, append([]string{"run", "--config", configFile(t, text)}, flags...)...); got.status != 0 {
		t.Fatalf("%s: %+v", text, got)
	}
	P(&config).Shared().Log = nil
	return config
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%+v\nwant\n%+v", got, want)
	}
}

func TestFlagsWinOverTheFileWhichWinsOverDefaults(t *testing.T) {
	got := configured(t, gatewayRole, "uplink = 'eth0'\nmtu = 9000\npriority = 7\noffload = true\nallow = ['any']\nsl = 3",
		"--mtu", "1500", "--offload=false", "--allow", "0x0002c9030020abcd", "--allow", "0002:c903:0020:abce", "--sl=0")
	want := gateway.DefaultConfig()
	want.Uplink, want.MTU, want.Priority, want.Offload, want.SL, want.Log = "eth0", 1500, 7, false, new(ib.SL(0)), nil
	want.Allow = []gateway.Allow{{Port: gateway.Port{GUID: 0x0002c9030020abcd}}, {Port: gateway.Port{GUID: 0x0002c9030020abce}}}
	wantEqual(t, got, want)
}

func TestFileAndFlagsAgree(t *testing.T) {
	wantEqual(t, configured(t, hostRole, `
		name = ["a", "b@sim:d,node=n,mtu=1024"]
		mac = "024F.1A00.9CE1"
		fabric = "mlx5_0:2"
		pkey = 0x8001
		priority-sl = [0, 1, 2, 3, 4, 5, 6, 15]
		cpus = [2, 3]
		gid-index = 3
		busy-poll = "50us"
		carrier-follows-gateway = true`),
		configured(t, hostRole, "", strings.Fields(`--name a --name b@sim:d,node=n,mtu=1024 --mac 02:4f:1a:00:9c:e1 --fabric mlx5_0:2
			--pkey 8001 --priority-sl 0,1,2,3,4,5,6,15 --cpus 2,3 --gid-index 3 --busy-poll 50us --carrier-follows-gateway`)...))
	wantEqual(t, configured(t, hostRole, `name = "lone"`).VNICs, []vnic.Spec{{Name: "lone"}})
}

func TestEveryFlagIsAKey(t *testing.T) {
	everyFlagIsAKey(t, gatewayRole)
	everyFlagIsAKey(t, hostRole)
}

func everyFlagIsAKey[C any, P Config[C]](t *testing.T, role Role[C]) {
	for _, flag := range Model[C, P](role).Children[0].Flags {
		_, err := decode("c", []byte(flag.Name+" = 1"), new(options[C, P]))
		if isKey := err == nil || !strings.Contains(err.Error(), "unknown key"); isKey == (flag.Name == "config") {
			t.Errorf("%s --%s as a key: %v", role.Name, flag.Name, err)
		}
	}
}

const policyText = `uplink = "eth0"
allow = ["any"]
heartbeat = "100ms"
[defaults]
vlans = "100,200-299"
[[host]]
guid = "0x8002c9030020abcd"
access-vlan = 7
[[host]]
guid = "0x0002c9030020abce"
`

func TestOtherWaysToWriteAFile(t *testing.T) {
	want := configured(t, gatewayRole, policyText)
	vlans, _ := eth.ParseVLANSet("100,200-299")
	wantEqual(t, want.Defaults, gateway.Rules{VLANs: &vlans})
	wantEqual(t, want.Heartbeat, settings.Duration(100*time.Millisecond))
	wantEqual(t, want.Hosts, []gateway.Host{
		{Port: gateway.Port{GUID: 0x8002c9030020abcd}, Rules: gateway.Rules{AccessVLAN: new(eth.VLAN(7))}},
		{Port: gateway.Port{GUID: 0x0002c9030020abce}},
	})
	windows := strings.ReplaceAll(policyText, "\n", "\r\n")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for _, text := range []string{
		"\uFEFF" + windows,
		wide,
		strings.NewReplacer(`["any"]`, `"ANY"`, `"100,200-299"`, `[100, "200-299"]`, `"0x8002c9030020abcd"`, "0x8002_C903_0020_ABCD").Replace(policyText),
		`"uplink" = 'eth0'
		allow = "any"
		heartbeat = "0.1s"
		defaults.vlans = ["200-299", 100]
		host = [{guid = "8002:C903:0020:ABCD", access-vlan = 0x7}, {guid = 0x0002c9030020abce}]`,
	} {
		wantEqual(t, configured(t, gatewayRole, text), want)
	}
	wantEqual(t, *configured(t, gatewayRole, "uplink = 'e'\ndefaults = {vlans = 100}").Defaults.VLANs, eth.OnlyVLAN(100))
}

func TestFaultsNameTheirLine(t *testing.T) {
	const host = "[[host]]\nguid = 0x0002c9030020abcd\n"
	for text, want := range map[string]string{
		`key_file = "k"`:                   `2: unknown key "key_file": did you mean "key-file"?`,
		`MTU = 1500`:                       `2: unknown key "MTU": did you mean "mtu"?`,
		`priorty = 1`:                      `2: unknown key "priorty": did you mean "priority"?`,
		"[[hosts]]":                        `2: unknown key "hosts": did you mean "host"?`,
		`vlans = 1`:                        `2: unknown key "vlans": it belongs in the table defaults`,
		host + "mtu = 1500":                `4: unknown key "host.mtu": it belongs above the first table`,
		host + "colour = 1":                `4: unknown key "host.colour": the keys here are access-vlan, flood-limit, guid,`,
		"[host]":                           "2: host: write it as [[host]]",
		"host = 'n1'":                      "2: host: write it as [[host]]",
		"[[defaults]]":                     "2: defaults: write it as [defaults]",
		"[mtu]":                            "2: mtu: write it as mtu = VALUE",
		"mtu.x = 1":                        "2: mtu: write it as mtu = VALUE",
		"\nuplink = 'eth1'":                "3: uplink: it clashes with the same key on line 1",
		"allow = []\nallow = 'any'":        "3: allow: it clashes with the same key on line 2",
		"[defaults]\n[defaults]":           "3: defaults: it clashes with the same key on line 2",
		"\nname = gw1\n\n":                 "3: this is not TOML",
		"name = 'gw1":                      "2: this is not TOML",
		"name =\u00a0'gw1'":                "2: this is not TOML: U+00A0",
		"name = “gw1”":                     "2: this is not TOML: U+201C",
		"name = 1":                         "2: name: want one text, in quotes",
		"pkey = 8001":                      "2: pkey: 8001 could be decimal or hex",
		"pkey = 0x18001":                   `2: pkey: "0x18001" is not a P_Key`,
		"allow = 4913717464123456":         "2: allow: want one text, in quotes",
		"allow = [\n'any',\n'0x2c9',\n]":   `4: allow: "0x2c9" is not a GUID`,
		"heartbeat = 5":                    `2: heartbeat: "5" is not a time with a unit`,
		"mtu = '1500'":                     "2: mtu: want a whole number",
		"mtu = 67036":                      "2: mtu: 67036 is out of range",
		"sl = -1":                          "2: sl: -1 is out of range",
		"mtu = 9001":                       "2: mtu: 9001 is not from 576 to 9000",
		"offload = 'no'":                   "2: offload: want true or false",
		"log-level = 'fatal'":              `2: log-level: "fatal" is not debug`,
		"log-format = 'xml'":               `2: log-format: "xml" is not text or json`,
		"key-file = 'missing'":             "2: key-file: read the key file",
		"tap = 't'":                        "2: tap: it clashes with uplink",
		"refresh = '9s'":                   " expiry: 5s is not from 18s",
		"priority-sl=[0,0,0,\n0,16,0,0,0]": "3: priority-sl: 16 is not from 0 to 15",
		"defaults.vlans = [[1]]":           "2: defaults.vlans: want one list",
		host + host:                        "5: host.guid: 0x0002c9030020abcd clashes with an earlier host",
		host + "[[host]]\nname = 'n'":      "4: host.guid: a host needs its port's GUID",
		host + host + "vnic='v'\nvlans=1\naccess-vlan=1": "7: host.vlans: it clashes with access-vlan",
	} {
		path := configFile(t, "uplink = 'eth0'\n"+text)
		got := command(t, gatewayRole, "check-config", path)
		if got.status != exitFailure || !strings.HasPrefix(got.stderr, "eoibgw: "+path+":"+want) || strings.Count(got.stderr, "\n") != 1 {
			t.Errorf("%q: got %+v, want %s", text, got, want)
		}
	}
}

func TestFaultInAFlagNamesTheFlag(t *testing.T) {
	wantEqual(t, command(t, hostRole, "run", "--config", configFile(t, "mtu = 1500"), "--mtu", "1"),
		outcome{exitFailure, "", "eoibhost: --mtu: 1 is not from 576 to 9000\n"})
}

func TestKeyFileIsFoundBesideTheConfig(t *testing.T) {
	path := configFile(t, "key-file = 'key'")
	writeFile(t, filepath.Join(filepath.Dir(path), "key"), command(t, gatewayRole, "keygen").stdout)
	wantEqual(t, command(t, hostRole, "check-config", path), outcome{0, path + ": ok\n", ""})
}

func TestHugeFilesGiveShortErrors(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("\n", maxConfigLen+1):         "larger than the limit",
		"mac = '" + strings.Repeat("x", 1<<16) + "'": "is not a MAC address",
		"cpus = " + strings.Repeat("[", 1<<20):       "not TOML",
	} {
		if got := command(t, hostRole, "check-config", configFile(t, text)); !strings.Contains(got.stderr, want) || len(got.stderr) > 2*maxErrorLen {
			t.Errorf("got %.2000s, want %q", got.stderr, want)
		}
	}
}

func BenchmarkCheckConfig(b *testing.B) {
	for _, hosts := range []int{2_000, 20_000, 200_000} {
		var text strings.Builder
		text.WriteString("uplink = 'eth0'\n")
		for i := range hosts {
			fmt.Fprintf(&text, "[[host]]\nguid = '0x0002c903%08x'\nname = 'node%[1]d'\nvlans = '100-199'\n", i)
		}
		path := configFile(b, text.String())
		b.Run(fmt.Sprint(hosts), func(b *testing.B) {
			b.SetBytes(int64(text.Len()))
			for b.Loop() {
				if got := command(b, gatewayRole, "check-config", path); got.status != 0 {
					b.Fatal(got)
				}
			}
		})
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(policyText)
	f.Add("name = ['a', 'b@c:1']\ncpus = [1, 0x2]\npkey = 0x8001\nhost = [{guid = 0x2c9030020abcd}]\ndefaults.vlans = [1, '2-3']")
	located := regexp.MustCompile(`^c:\d+: `)
	f.Fuzz(func(t *testing.T, text string) {
		_, hostErr := decode("c", []byte(text), new(options[vnic.Config, *vnic.Config]))
		o := options[gateway.Config, *gateway.Config]{Role: gateway.DefaultConfig()}
		file, gatewayErr := decode("c", []byte(text), &o)
		for _, err := range []error{hostErr, gatewayErr} {
			if err != nil && !located.MatchString(err.Error()) {
				t.Errorf("no line in %q", err)
			}
		}
		if gatewayErr != nil {
			return
		}
		if fault, ok := errors.AsType[*settings.Error](o.Role.Check()); ok && !errors.Is(file.locate(fault), fault) {
			t.Errorf("locating lost %v", fault)
		}
	})
}
