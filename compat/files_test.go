package compat

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// editor is a way to save a text file.
type editor struct {
	name     string
	encoding encoding.Encoding
	newline  string
}

var editors = []editor{
	{"UTF-8", unicode.UTF8, "\n"},
	{"CRLF", unicode.UTF8, "\r\n"},
	{"BOM", unicode.UTF8BOM, "\n"},
	{"UTF-16LE", unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), "\r\n"},
	{"UTF-16BE", unicode.UTF16(unicode.BigEndian, unicode.UseBOM), "\n"},
}

func (e editor) save(t *testing.T, path, text string) {
	t.Helper()
	content, err := e.encoding.NewEncoder().String(strings.ReplaceAll(text, "\n", e.newline))
	check(t, err)
	check(t, os.WriteFile(path, []byte(content), 0o600))
}

const (
	firstKey  = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="
	secondKey = "+/+/+/+/+/+/+/+/+/+/+/+/+/+/+/+/+/+/+/+/+/8="
)

// keyFiles lie beside each config file, which may name them.
var keyFiles = map[string]string{
	"network.key":  firstKey + "\n",
	"bare.key":     secondKey,
	"rotation.key": "# The new key, née March\n\n  " + secondKey + "\t# after a key\n" + firstKey + "\n" + secondKey + "\n\n",
}

// corpus returns a program's config files by name: those in testdata, and the
// release's example, both as it is and with every setting turned on.
func corpus(t *testing.T, release tree, program string) map[string]string {
	t.Helper()
	read := func(path string) string {
		text, err := os.ReadFile(path)
		check(t, err)
		return string(text)
	}
	example := read(filepath.Join(string(release.source), "packaging", "examples", program+".toml"))
	files := map[string]string{
		"example.toml":             example,
		"example-uncommented.toml": regexp.MustCompile(`(?m)^#(\S)`).ReplaceAllString(example, "$1"),
	}
	entries, err := os.ReadDir(filepath.Join("testdata", program))
	check(t, err)
	for _, entry := range entries {
		files[entry.Name()] = read(filepath.Join("testdata", program, entry.Name()))
	}
	return files
}

// settings returns what a program would run with.
func (tr tree) settings(t *testing.T, program string, flags ...string) facts {
	t.Helper()
	stdout, log := output(t, exec.Command(tr.Path("probe"), slices.Concat([]string{program, "run"}, flags)...))
	f := parseFacts(stdout)
	var entry map[string]json.RawMessage
	if json.Unmarshal([]byte(log), &entry) != nil {
		f.add("log format", "text")
	}
	for field := range entry {
		f.add("log format", "JSON with "+field)
	}
	return f
}

func TestFilesGiveTheSameSettings(t *testing.T) {
	release, today := trees(t)
	for _, program := range programs {
		for name, text := range corpus(t, release, program) {
			for _, editor := range editors {
				t.Run(program+"/"+name+"/"+editor.name, func(t *testing.T) {
					dir := t.TempDir()
					for name, text := range keyFiles {
						editor.save(t, filepath.Join(dir, name), text)
					}
					file := filepath.Join(dir, name)
					editor.save(t, file, text)
					keeps(t, release.settings(t, program, "--config", file), today.settings(t, program, "--config", file))
					today.run(t, program, "check-config", file)
				})
			}
		}
	}
}

func TestTheCorpusSetsEveryKey(t *testing.T) {
	release, _ := trees(t)
	names := parseFacts(release.run(t, "probe", "names"))
	for _, program := range programs {
		text := "\n" + strings.Join(slices.Collect(maps.Values(corpus(t, release, program))), "\n")
		for subject := range names {
			key, isKey := strings.CutPrefix(subject, program+" key ")
			withinTable := key[strings.LastIndex(key, ".")+1:]
			if isKey && !strings.Contains(text, "\n"+withinTable+" = ") {
				t.Errorf("no file in testdata/%s sets %s", program, key)
			}
		}
	}
}

func TestFlagsGiveTheSameSettings(t *testing.T) {
	release, today := trees(t)
	const common = " --fabric mlx5_0:2 --network blue --mtu 4000 --pkey 8001 --sl 3 --priority-sl 0,1,2,3,4,5,6,7 --gid-index 2 --queues 3" +
		" --offload=false --busy-poll 50us --cpus 1,0 --cpus 5 --admin /run/a.sock --metrics :9754 --log-format json --log-level warn"
	for _, line := range []string{
		"eoibgw --tap tap0",
		"eoibgw --uplink eth1 --name gw1 --priority 7 --allow any --allow 0x0002c9030020abcd,0002:c903:0020:abd1 --fabric-mtu 4096" +
			" --max-vnics 10 --max-macs 20 --heartbeat 1s --refresh 2s --expiry 1m" + common,
		"eoibgw --config testdata/eoibgw/guids.toml --allow any --uplink eth9",
		"eoibhost",
		"eoibhost --name a --name b@sim:/dev/shm/x,node=n,mtu=1024 --mac 02:00:00:00:00:0a,0200.0000.000b --hostname h --ageing 1h" +
			" --carrier-follows-gateway" + common,
		"eoibhost --config testdata/eoibhost/macs.toml --mac 02:00:00:00:00:0a",
	} {
		words := strings.Fields(line)
		keeps(t, release.settings(t, words[0], words[1:]...), today.settings(t, words[0], words[1:]...))
	}
}
