package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/alecthomas/kong"

	"eoib/settings"
)

const maxConfigLen = 16 << 20

// options is all that a config file, or the flags of run, can set.
type options[C any, P Config[C]] struct {
	Role C          `embed:""`
	Log  logOptions `embed:""`
}

func (o *options[C, P]) shared() *settings.Common { return P(&o.Role).Shared() }

// load sets o to the defaults, then lays the file over them if there is one, and
// then the flags. Those are the parsed command line, whose grammar holds o.
func (o *options[C, P]) load(defaults C, path string, flags *kong.Context) error {
	*o = options[C, P]{Role: defaults, Log: defaultLogOptions}
	var file *document
	if path != "" {
		text, err := settings.ReadText(path, maxConfigLen)
		if err != nil {
			return fmt.Errorf("read the config file: %w", err)
		}
		if file, err = decode(path, text, o); err != nil {
			return err
		}
		// A service and the shell that checks its file have different directories.
		if keyFile := &o.shared().KeyFile; *keyFile != "" && !filepath.IsAbs(*keyFile) {
			*keyFile = filepath.Join(filepath.Dir(path), *keyFile)
		}
	}
	if _, err := flags.Apply(); err != nil {
		return err
	}
	err := o.check()
	fault, ok := errors.AsType[*settings.Error](err)
	switch {
	case !ok:
		return err
	case slices.ContainsFunc(flags.Path, func(p *kong.Path) bool { return p.Flag != nil && p.Flag.Name == fault.Key }):
		return fmt.Errorf("--%w", fault)
	case file != nil:
		return file.locate(fault)
	}
	return fault
}

func (o *options[C, P]) check() error {
	if err := P(&o.Role).Check(); err != nil {
		return err
	}
	if _, err := o.shared().Keys(); err != nil {
		return &settings.Error{Key: "key-file", Err: err}
	}
	return nil
}

type checkConfigCommand[C any, P Config[C]] struct {
	File string `arg:"" placeholder:"FILE" help:"TOML file to check."`

	role Role[C]
}

func (c *checkConfigCommand[C, P]) Run(t *terminal, line *kong.Context) error {
	if c.File == "" {
		return errors.New("the name of the file to check is empty")
	}
	if err := new(options[C, P]).load(c.role.Default(), c.File, line); err != nil {
		return err
	}
	return t.println(c.File + ": ok")
}
