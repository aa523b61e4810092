package admin

import "runtime/debug"

// version is set by the linker in a packaged build.
var version string

// Version names this build.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}
