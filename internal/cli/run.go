package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"eoib/internal/logqueue"
)

type runCommand[C any, P Config[C]] struct {
	File    string        `name:"config" placeholder:"FILE" help:"TOML file with any of these settings. Flags win over it."`
	Options options[C, P] `embed:""`

	role Role[C]
}

func (c *runCommand[C, P]) Run(ctx context.Context, t *terminal, line *kong.Context) error {
	// A reader of the log that goes away must not take the network with it.
	signal.Ignore(syscall.SIGPIPE)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	if err := c.Options.load(c.role.Default(), c.File, line); err != nil {
		return err
	}
	format, level := c.Options.Log.Format, zap.NewAtomicLevel()
	log, stopLog := logqueue.Wrap(newLog(t.stderr, format, level))
	defer stopLog()
	// apply puts the loaded log level in force, and returns the role's settings.
	apply := func() C {
		level.SetLevel(zapcore.Level(c.Options.Log.Level))
		c.Options.shared().Log = log
		return c.Options.Role
	}

	config := apply()
	reloads, stopped := make(chan C), make(chan error, 1)
	go func() { stopped <- c.role.Run(ctx, config, reloads) }()
	var next C
	var offer chan<- C // nil while there is nothing to hand over
	for {
		select {
		case <-hangups:
			if err := c.Options.load(c.role.Default(), c.File, line); err != nil {
				log.Error("not reloading; the old settings stay", zap.Error(err))
			} else {
				next, offer = apply(), reloads
			}
		case offer <- next:
			offer = nil
		case err := <-stopped:
			if err != nil && format == jsonLog {
				log.Error("cannot go on", zap.Error(err))
				return errReported
			}
			return err
		}
	}
}
