// Package compat holds today's tree to the release, lab.ReleaseCommit. It builds
// both, asks each the same questions, and fails where today's answers lack one of
// the release's. Additions pass.
package compat

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"eoib/internal/lab"
	"eoib/internal/testenv"
)

var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "eoib-compat-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch) //nolint:errcheck // the tests are over
	m.Run()
}

// tree is one version of the module. Its binaries are the daemons and the probe.
type tree struct {
	name   string
	source lab.Source
	lab.Binaries
}

var programs = []string{"eoibgw", "eoibhost"}

func build(name string, source lab.Source) (tree, error) {
	binaries, err := source.Build(filepath.Join(scratch, name), "-ldflags=-s", "eoib/compat/probe")
	return tree{name, source, binaries}, err
}

var buildToday = sync.OnceValues(func() (tree, error) { return build("today", "..") })

var buildRelease = sync.OnceValues(func() (tree, error) {
	source, err := lab.ExtractRelease(filepath.Join(scratch, "source"))
	if err != nil {
		return tree{}, err
	}
	// Both trees get today's probe, even if the release has one.
	probe := filepath.Join(string(source), "compat", "probe")
	if err := errors.Join(os.RemoveAll(probe), os.CopyFS(probe, os.DirFS("probe"))); err != nil {
		return tree{}, err
	}
	return build("release", source)
})

// trees makes a test parallel, and returns both trees, which are built once.
func trees(t *testing.T) (release, today tree) {
	t.Helper()
	t.Parallel()
	testenv.Programs(t, "git", "tar")
	release, err := buildRelease()
	if errors.Is(err, lab.ErrNoRelease) {
		testenv.Missing(t, fmt.Sprintf("the release (%v)", err))
	}
	check(t, err)
	today, err = buildToday()
	check(t, err)
	return release, today
}

func check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// output runs a command, which must succeed.
func output(t testing.TB, cmd *exec.Cmd) (stdout, stderr string) {
	t.Helper()
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s", cmd, err, &complaints)
	}
	return string(out), complaints.String()
}

// run returns what one of the tree's programs prints.
func (tr tree) run(t testing.TB, program string, args ...string) string {
	t.Helper()
	stdout, _ := output(t, exec.Command(tr.Path(program), args...))
	return stdout
}

// facts are what a tree says of itself. A subject, such as a JSON field, may have several values.
type facts map[string][]string

func (f facts) add(subject, value string) {
	if !slices.Contains(f[subject], value) {
		f[subject] = append(f[subject], value)
	}
}

// parseFacts reads the probe's lines of "subject: value".
func parseFacts(text string) facts {
	f := facts{}
	for line := range strings.Lines(text) {
		subject, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		f.add(subject, value)
	}
	return f
}

// keeps fails the test unless today has each fact that the release has.
func keeps(t testing.TB, release, today facts) {
	t.Helper()
	if len(release) == 0 {
		t.Fatal("the release gave nothing to compare with")
	}
	var broken []string
	for _, subject := range slices.Sorted(maps.Keys(release)) {
		lost, gained := without(release[subject], today[subject]), without(today[subject], release[subject])
		switch {
		case len(lost) > 0 && len(gained) > 0:
			broken = append(broken, fmt.Sprintf("%s has changed\n  release: %s\n  today:   %s", subject, lost[0], gained[0]))
		case len(lost) > 0:
			broken = append(broken, fmt.Sprintf("%s is gone\n  release: %s", subject, strings.Join(lost, "; ")))
		}
	}
	if len(broken) > 0 {
		const shown = 10
		t.Errorf("today's tree breaks %d of the release's %d promises:\n%s", len(broken), len(release), strings.Join(broken[:min(len(broken), shown)], "\n"))
	}
}

func without(values, others []string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return slices.Contains(others, value) })
}
