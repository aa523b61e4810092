package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"eoib/internal/printable"
)

// Each message may be logged logBurst times in a logWindow, and after that one
// time in logThinning.
const (
	logWindow   = 10 * time.Second
	logBurst    = 256
	logThinning = 1000
)

type logOptions struct {
	Format logFormat `toml:"log-format" name:"log-format" placeholder:"text|json" help:"Form of the log on standard error. Default: text."`
	Level  logLevel  `toml:"log-level" name:"log-level" placeholder:"LEVEL" help:"Least to log: debug, info, warn or error. Default: info."`
}

var defaultLogOptions = logOptions{Format: textLog, Level: logLevel(zap.InfoLevel)}

type logFormat string

const (
	textLog logFormat = "text"
	jsonLog logFormat = "json"
)

func (f *logFormat) UnmarshalText(text []byte) error {
	if *f = logFormat(strings.ToLower(string(text))); *f != textLog && *f != jsonLog {
		return fmt.Errorf("%q is not text or json", text)
	}
	return nil
}

type logLevel zapcore.Level

func (l *logLevel) UnmarshalText(text []byte) error {
	level, err := zapcore.ParseLevel(string(text))
	if err != nil || level > zap.ErrorLevel {
		return fmt.Errorf("%q is not debug, info, warn or error", text)
	}
	*l = logLevel(level)
	return nil
}

func newLog(to io.Writer, format logFormat, level zap.AtomicLevel) *zap.Logger {
	config := zapcore.EncoderConfig{
		TimeKey: "time", LevelKey: "level", NameKey: "logger", MessageKey: "message", ConsoleSeparator: " ",
		EncodeTime:  zapcore.TimeEncoderOfLayout("2006-01-02T15:04:05.000Z07:00"),
		EncodeLevel: zapcore.LowercaseLevelEncoder, EncodeDuration: zapcore.StringDurationEncoder,
	}
	encoder := zapcore.NewConsoleEncoder(config)
	if format == jsonLog {
		encoder = zapcore.NewJSONEncoder(config)
	}
	core := zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(oneLine{to})), level)
	return zap.New(zapcore.NewSamplerWithOptions(core, logWindow, logBurst, logThinning))
}

// oneLine keeps each write, which is a log entry, to one printable line.
type oneLine struct{ to io.Writer }

func (o oneLine) Write(entry []byte) (int, error) {
	_, err := io.WriteString(o.to, printable.Escape(strings.TrimSuffix(string(entry), "\n"))+"\n")
	return len(entry), err
}
