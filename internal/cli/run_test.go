package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"eoib/gateway"
	"eoib/internal/testenv"
	"eoib/vnic"
)

func TestHangupReloadsAndABadFileDoesNot(t *testing.T) {
	path := configFile(t, "uplink = 'eth0'\nmtu = 1500\nallow = 'any'")
	log, err := os.Create(path + ".log")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close() //nolint:errcheck // its contents were checked
	configs := make(chan gateway.Config)
	role := gatewayRole
	role.Run = func(ctx context.Context, config gateway.Config, reload <-chan gateway.Config) error {
		for {
			configs <- config
			select {
			case config = <-reload:
			case <-ctx.Done():
				return nil
			}
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	status := make(chan int)
	go func() { status <- execute(ctx, role, []string{"run", "--config", path, "--mtu", "9000"}, log, log) }()
	first := <-configs
	hangUp := func(text string) {
		writeFile(t, path, text)
		if err := syscall.Kill(os.Getpid(), syscall.SIGHUP); err != nil {
			t.Fatal(err)
		}
	}

	hangUp("uplink = 'eth0'\nalow = 'any'")
	testenv.Eventually(t, func() error {
		if text, _ := os.ReadFile(log.Name()); !bytes.Contains(text, []byte(path+":2: unknown key")) {
			return fmt.Errorf("the log is %q", text)
		}
		return nil
	})
	hangUp("uplink = 'eth1'\nmtu = 1500\nlog-level = 'debug'")
	if second := <-configs; second.Uplink != "eth1" || second.MTU != 9000 || second.Allow != nil || len(first.Allow) != 1 {
		t.Errorf("first %+v, then %+v", first, second)
	}
	wantEqual(t, first.Log.Level(), zap.DebugLevel)
	stop()
	wantEqual(t, <-status, 0)
}

func TestFatalErrorIsOneLineInTheLogsFormat(t *testing.T) {
	role := hostRole
	role.Run = func(context.Context, vnic.Config, <-chan vnic.Config) error { return errors.New("no\nport") }
	wantEqual(t, command(t, role, "run"), outcome{exitFailure, "", "eoibhost: no\\u000aport\n"})

	got := command(t, role, "run", "--log-format", "json")
	var entry struct{ Level, Error string }
	if err := json.Unmarshal([]byte(got.stderr), &entry); err != nil || got.status != exitFailure || entry.Error != "no\nport" || entry.Level != "error" {
		t.Errorf("%+v: %v", got, err)
	}
}

func TestDaemonGoesOnAndExitsWhileNobodyReadsItsLog(t *testing.T) {
	role := hostRole
	role.Run = func(_ context.Context, config vnic.Config, _ <-chan vnic.Config) error {
		config.Log.Info("joined")
		return errors.New("no port")
	}
	for line, want := range map[string]int{"run": exitFailure, "run --log-format json": exitFailure, "run --mtu 1": exitFailure, "run --colour": exitUsage} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			unread, stderr := io.Pipe()
			defer unread.Close() //nolint:errcheck // it never fails
			status := make(chan int, 1)
			go func() { status <- execute(t.Context(), role, strings.Fields(line), io.Discard, stderr) }()
			select {
			case got := <-status:
				wantEqual(t, got, want)
			case <-time.After(testenv.Patience):
				t.Error("the daemon is stuck")
			}
		})
	}
}

func TestBadCommandLines(t *testing.T) {
	for _, line := range []string{"keygen", "run --uplink eth0", "run --mac 1", "status --json --watch", "ping", "doctor --pkey 0"} {
		if got := command(t, hostRole, strings.Fields(line)...); got.status != exitUsage || got.stdout != "" || strings.Count(got.stderr, "\n") != 1 {
			t.Errorf("%s: %+v", line, got)
		}
	}
}

// hostile clears a screen in two ways, breaks the line and reverses what follows.
const hostile = "a\x1b[2J\u009b2J\n\t\u202e\U000e0001é"

func wantHarmless(t *testing.T, text string) {
	t.Helper()
	if strings.ContainsAny(text, "\x1b\u009b\t\u202e\U000e0001") || !strings.Contains(text, "é") {
		t.Errorf("got %q", text)
	}
}

func TestLogEscapesText(t *testing.T) {
	for _, format := range []logFormat{textLog, jsonLog} {
		var out bytes.Buffer
		newLog(&out, format, zap.NewAtomicLevel()).Info(hostile, zap.String("host", hostile))
		wantHarmless(t, out.String())
		wantEqual(t, strings.Count(out.String(), "\n"), 1)
		var entry struct{ Host string }
		if format == jsonLog && (json.Unmarshal(out.Bytes(), &entry) != nil || entry.Host != hostile) {
			t.Errorf("%s does not read back", &out)
		}
	}
}

func TestLogLimitsEachMessageApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log := newLog(&out, textLog, zap.NewAtomicLevel())
		for range logBurst + logThinning {
			log.Info("refused")
		}
		for range 64 {
			log.Info("joined")
		}
		wantEqual(t, strings.Count(out.String(), "refused"), logBurst+1)
		wantEqual(t, strings.Count(out.String(), "joined"), 64)
		time.Sleep(logWindow + time.Second)
		log.Info("refused")
		wantEqual(t, strings.Count(out.String(), "refused"), logBurst+2)
	})
}
