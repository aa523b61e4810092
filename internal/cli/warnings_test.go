package cli

import (
	"context"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"eoib/gateway"
	"eoib/ib"
)

func TestGUIDWithADroppedDigitIsReadWithAWarning(t *testing.T) {
	const short, readAs = "0x002c9030020abcd", "0x0002c9030020abcd"
	for text, want := range map[string]string{
		"allow = '" + short + "'":              ":2: allow: ",
		"allow = ['any',\n0x002c_9030020abcd]": ":3: allow: ",
		"deny = '" + short + "'":               ":2: deny: ",
		"peer = '" + short + "'":               ":2: peer: ",
		"[[host]]\nguid = ' " + short + "'":    ":3: host.guid: ",

		"allow = ['2c9030020abcd', '0x2c9030020abcd', '0xc42a10300a1b2c3', '" + readAs + "']": "",
		"name = '" + short + "'": "",
	} {
		path := configFile(t, "uplink = 'eth0'\n"+text)
		got := command(t, gatewayRole, "check-config", path)
		warned := strings.HasPrefix(got.stderr, "eoibgw: warning: "+path+want+short+" has 15 hex digits") && strings.Contains(got.stderr, readAs)
		if got.status != 0 || got.stdout != path+": ok\n" || want == "" && got.stderr != "" || want != "" && !warned {
			t.Errorf("%q: %+v", text, got)
		}
	}
	listed := gateway.Allow{Port: gateway.Port{GUID: ib.GUID(0x0002c9030020abcd)}}
	wantEqual(t, configured(t, gatewayRole, "uplink = 'eth0'\nallow = ['"+short+"', '2c9030020abcd']").Allow, []gateway.Allow{listed, listed})
}

func TestRunWarnsAtStartAndAtReload(t *testing.T) {
	path := configFile(t, "uplink = 'eth0'\n[[host]]\nguid = '0x002c9030020aaaa'")
	role := gatewayRole
	role.Run = func(_ context.Context, _ gateway.Config, reload <-chan gateway.Config) error {
		writeFile(t, path, "uplink = 'eth0'\n[[host]]\nguid = '0x002c9030020bbbb'")
		if err := syscall.Kill(os.Getpid(), syscall.SIGHUP); err != nil {
			return err
		}
		<-reload
		return nil
	}
	var log strings.Builder
	args := []string{"run", "--config", path, "--allow", "any,0x002c9030020cccc", "--allow=0x002c9030020dddd", "--name", "0x002c9030020eeee"}
	wantEqual(t, execute(t.Context(), role, args, io.Discard, &log), 0)
	for words, want := range map[string]int{
		":3: host.guid: 0x002c9030020aaaa": 1, ":3: host.guid: 0x002c9030020bbbb": 1,
		"--allow: 0x002c9030020cccc": 2, "--allow: 0x002c9030020dddd": 2, " warn ": 6,
	} {
		if got := strings.Count(log.String(), words); got != want {
			t.Errorf("%q is %d times in the log, want %d:\n%s", words, got, want, &log)
		}
	}
}
