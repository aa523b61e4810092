package verbs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"eoib/ib"
	"eoib/internal/fabric"
)

func TestOnlyTheMachinesOwnInfiniBandAdaptersAreAwaited(t *testing.T) {
	bus := t.TempDir()
	for name, c := range map[string]struct{ class, vendor, driver, entry string }{
		"connectx-2":       {"0x0c0600", "0x15b3", "", "config"},
		"connectx-3":       {"0x028000", "0x15b3", "mlx4_core", "config"},
		"connectx-6":       {"0x020700", "0x15b3", "", "config"},
		"ethernet":         {"0x020000", "0x15b3", "", "config"},
		"loaded":           {"0x020700", "0x15b3", "mlx5_core", "infiniband"},
		"passed through":   {"0x020700", "0x15b3", "vfio-pci", "config"},
		"virtual function": {"0x020700", "0x15b3", "", "physfn"},
		"wireless":         {"0x028000", "0x8086", "", "config"},
	} {
		dir := filepath.Join(bus, name)
		err := errors.Join(os.MkdirAll(filepath.Join(dir, c.entry), 0o700),
			os.WriteFile(filepath.Join(dir, "class"), []byte(c.class+"\n"), 0o600),
			os.WriteFile(filepath.Join(dir, "vendor"), []byte(c.vendor+"\n"), 0o600))
		if c.driver != "" {
			err = errors.Join(err, os.Symlink("../../drivers/"+c.driver, filepath.Join(dir, "driver")))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if got := driverlessAdapters(bus); !slices.Equal(got, []string{"connectx-2", "connectx-3", "connectx-6"}) {
		t.Errorf("awaiting %q", got)
	}
}

func TestADriverIsAwaitedOnlyForAPortThatIsMissing(t *testing.T) {
	late := []string{"0000:3b:00.0"}
	for _, c := range []struct {
		device     string
		driverless []string
		ports      []PortInfo
		waits      bool
	}{
		{"", late, nil, true},
		{"", late, []PortInfo{rocePort}, true},
		{"", late, []PortInfo{ibPort}, false},
		{"mlx5_2", late, []PortInfo{ibPort}, true},
		{rocePort.Device, late, []PortInfo{rocePort}, false},
		{"mxl5_0", nil, nil, false},
	} {
		if err := (Options{Device: c.device}).awaitDriver(c.driverless, c.ports); errors.Is(err, fabric.ErrNotReady) != c.waits {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestMLX4GetsNoRateAboveCode10(t *testing.T) {
	for rate, want := range map[ib.Rate]ib.Rate{0: 0, ib.Rate10G: ib.Rate10G, 10: 10, 11: 0, 12: 0} {
		if got := mlx4Rate(rate); got != want {
			t.Errorf("code %d becomes %d, want %d", rate, got, want)
		}
	}
}
