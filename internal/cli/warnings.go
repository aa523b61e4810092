package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/alecthomas/kong"
	"go.uber.org/zap"

	"eoib/internal/tomlfile"
)

// flagDoubts returns the doubts about the values of a command line's flags. It reads
// the arguments themselves, since kong keeps only what they were parsed into.
func flagDoubts(line *kong.Context) []error {
	var doubts []error
	flags := line.Flags()
	for i, arg := range line.Args {
		name, values, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(line.Args) {
			values = line.Args[i+1]
		}
		known := slices.IndexFunc(flags, func(f *kong.Flag) bool { return "--"+f.Name == name })
		if known < 0 {
			continue
		}
		for value := range strings.SplitSeq(values, ",") {
			if doubt := tomlfile.Doubt(flags[known].Target.Type(), value); doubt != nil {
				doubts = append(doubts, fmt.Errorf("%s: %w", name, doubt))
			}
		}
	}
	return doubts
}

// warningLog logs doubtful settings. It holds back those of the first load, since
// the log is made from the settings.
type warningLog struct {
	mu   sync.Mutex
	log  *zap.Logger // nil until the daemon runs
	held []error
}

func (w *warningLog) warn(doubt error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held = append(w.held, doubt)
	w.flush()
}

func (w *warningLog) attach(log *zap.Logger) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log = log
	w.flush()
}

// flush needs w.mu. A daemon's log never blocks.
func (w *warningLog) flush() {
	if w.log == nil {
		return
	}
	for _, doubt := range w.held {
		w.log.Warn("a setting may be mistyped", zap.Error(doubt))
	}
	w.held = nil
}

// newRunCommand returns a run command that warns in the daemon's log.
func newRunCommand[C any, P Config[C]](role Role[C]) *runCommand[C, P] {
	var warnings warningLog
	command := &runCommand[C, P]{role: role, Options: options[C, P]{warn: warnings.warn}}
	command.role.Run = func(ctx context.Context, config C, reload <-chan C) error {
		warnings.attach(P(&config).Shared().Log)
		return role.Run(ctx, config, reload)
	}
	return command
}
