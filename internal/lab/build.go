package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// ReleaseCommit is the release that today's tree must stay compatible with.
const ReleaseCommit = "86ed6bc61ebb149be5852c0900385712d33284c4"

// ErrNoRelease means that git cannot find ReleaseCommit.
var ErrNoRelease = errors.New("git cannot find the released commit; in a shallow clone, run git fetch --unshallow")

// Binaries is a directory that holds eoibgw and eoibhost.
type Binaries string

// Path returns the file of a program.
func (b Binaries) Path(program string) string { return filepath.Join(string(b), program) }

// Source is a directory in a copy of the module.
type Source string

// Checkout is the copy of the module that the caller runs in.
const Checkout Source = "."

// Build compiles today's daemons into dir, with the given flags of go build.
func Build(dir string, flags ...string) (Binaries, error) { return Checkout.Build(dir, flags...) }

// BuildRelease compiles the released daemons into dir, with the given flags of go build.
func BuildRelease(dir string, flags ...string) (Binaries, error) {
	source, err := ExtractRelease(filepath.Join(dir, "source"))
	if err != nil {
		return "", err
	}
	return source.Build(dir, flags...)
}

// ExtractRelease copies the release's source from git's history into dir, which it makes.
func ExtractRelease(dir string) (Source, error) {
	if err := run(exec.Command("git", "cat-file", "-e", ReleaseCommit+"^{commit}")); err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoRelease, err)
	}
	// Run in a subdirectory, git archive would take only that.
	top, err := output(exec.Command("git", "rev-parse", "--show-toplevel"))
	if err != nil {
		return "", err
	}
	archive, err := output(exec.Command("git", "-C", strings.TrimSuffix(top, "\n"), "archive", "--format=tar", ReleaseCommit))
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	unpack := exec.Command("tar", "--extract", "--no-same-owner", "--file=-", "--directory", dir)
	unpack.Stdin = strings.NewReader(archive)
	return Source(dir), run(unpack)
}

// Build compiles the source's daemons into dir. args are flags of go build, and
// then any more commands to compile.
func (s Source) Build(dir string, args ...string) (Binaries, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	build := exec.Command("go", slices.Concat([]string{"build", "-o", dir + "/"}, args, []string{"eoib/cmd/..."})...)
	build.Dir = string(s)
	if err := run(build); err != nil {
		return "", fmt.Errorf("build the daemons in %s: %w", s, err)
	}
	return Binaries(dir), nil
}
