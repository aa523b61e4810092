package compat

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestExportedGoNames(t *testing.T) {
	release, today := trees(t)
	dir := t.TempDir()
	apidiff := filepath.Join(dir, "apidiff")
	output(t, exec.Command("go", "build", "-C", "apidiff", "-ldflags=-s", "-o", apidiff, "golang.org/x/exp/cmd/apidiff"))
	for _, tr := range []tree{release, today} {
		export := exec.Command(apidiff, "-m", "-w", filepath.Join(dir, tr.name), "eoib")
		export.Dir = string(tr.source)
		output(t, export)
	}
	// apidiff leaves internal packages out, and exits with 0 whatever it finds.
	changes, _ := output(t, exec.Command(apidiff, "-m", "-incompatible", filepath.Join(dir, release.name), filepath.Join(dir, today.name)))
	if changes != "" {
		t.Errorf("apidiff finds incompatible changes since the release:\n%s", changes)
	}
}

func TestConfigKeysAndJSONFields(t *testing.T) {
	release, today := trees(t)
	keeps(t, parseFacts(release.run(t, "probe", "names")), parseFacts(today.run(t, "probe", "names")))
}

func TestCommandsAndFlags(t *testing.T) {
	release, today := trees(t)
	keeps(t, commandLine(t, release), commandLine(t, today))
}

// These match lines of --help.
var (
	commandPattern  = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*)  `)
	flagPattern     = regexp.MustCompile(`(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)(=?)`)
	requiredPattern = regexp.MustCompile(`(?m)^  <[\w-]+>`)
)

// commandLine reads the commands and flags of both programs from their help.
func commandLine(t *testing.T, tr tree) facts {
	f := facts{}
	for _, program := range programs {
		commands := commandPattern.FindAllStringSubmatch(tr.run(t, program, "--help"), -1)
		if len(commands) == 0 {
			t.Fatalf("cannot find the commands in the help of %s", tr.Path(program))
		}
		for _, command := range commands {
			name, help := program+" "+command[1], tr.run(t, program, command[1], "--help")
			f.add(name, "a command"+strings.Repeat(" ARGUMENT", len(requiredPattern.FindAllString(help, -1))))
			flags := flagPattern.FindAllStringSubmatch(help, -1)
			if len(flags) == 0 {
				t.Fatalf("cannot find even --help in the help of %s %s", tr.Path(program), command[1])
			}
			for _, flag := range flags {
				short, long, kind := flag[1], flag[2], "a flag with no value"
				if flag[3] == "=" {
					kind = "a flag with a value"
				}
				f.add(name+" "+long, kind)
				if short != "" {
					f.add(name+" "+short, "short for "+long)
				}
			}
		}
	}
	return f
}
