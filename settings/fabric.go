package settings

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"eoib/ib"
)

// Fabric names a port. The zero value is the machine's one active port.
type Fabric struct {
	Device string
	Port   uint8 // 0 leaves the choice open

	// SimDir, if set, is the directory of a simulated subnet, and Device is unused.
	SimDir  string
	SimNode string
	SimMTU  ib.MTU
}

// UnmarshalText reads DEVICE[:PORT] or sim:DIR[,node=NAME][,mtu=N].
func (f *Fabric) UnmarshalText(text []byte) error {
	*f = Fabric{}
	device, rest, hasRest := strings.Cut(strings.TrimSpace(string(text)), ":")
	if device == "sim" {
		return f.parseSim(rest)
	}
	port, err := strconv.ParseUint(rest, 10, 8)
	if hasRest && (err != nil || port == 0 || device == "") || strings.ContainsAny(device, "/, ") {
		return fmt.Errorf("%q is not a port: want DEVICE[:PORT], such as mlx5_0:1, or sim:DIR", text)
	}
	f.Device, f.Port = device, uint8(port)
	return nil
}

func (f *Fabric) parseSim(spec string) error {
	fields := strings.Split(spec, ",")
	f.SimDir = fields[0]
	if f.SimDir == "" {
		return errors.New("the simulated fabric needs a directory, as in sim:/dev/shm/subnet")
	}
	for _, option := range fields[1:] {
		key, value, _ := strings.Cut(strings.TrimSpace(option), "=")
		mtu, err := strconv.ParseUint(value, 10, 16)
		switch {
		case key == "node" && value != "":
			f.SimNode = value
		case key == "mtu" && err == nil && ib.MTU(mtu).IsUsable():
			f.SimMTU = ib.MTU(mtu)
		default:
			return fmt.Errorf("%q is not an option of the simulated fabric: want node=NAME, or mtu=1024, 2048 or 4096", option)
		}
	}
	return nil
}
