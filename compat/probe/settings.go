package main

import (
	"context"
	"fmt"
	"reflect"

	"go.uber.org/zap/zapcore"

	"eoib/internal/cli"
)

// printSettings is a daemon's main, but its run command prints the settings and exits.
// It also logs one line, which shows the log's format.
func printSettings[C any, P cli.Config[C]](role string, defaults func() C) {
	cli.Main[C, P](cli.Role[C]{Name: role, Default: defaults, Run: func(_ context.Context, config C, _ <-chan C) error {
		printValue("Config", reflect.ValueOf(config))
		shared := P(&config).Shared()
		keys, err := shared.Keys()
		fact("keys", fmt.Sprintf("%x", keys))
		fact("log level", zapcore.LevelOf(shared.Log.Core()))
		shared.Log.Error("probe")
		return err
	}})
}

// printValue prints each setting in v on a line of its own.
func printValue(path string, v reflect.Value) {
	if text, ok := reflect.TypeAssert[fmt.Stringer](v); ok && v.Kind() != reflect.Pointer {
		fact(path, text)
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		fact(path+" is set", !v.IsNil())
		if !v.IsNil() {
			printValue(path, v.Elem())
		}
	case reflect.Slice:
		fact(path+" length", v.Len())
		for i := range v.Len() {
			printValue(fmt.Sprintf("%s[%d]", path, i), v.Index(i))
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Tag.Get("toml") != "-" {
				printValue(path+"."+field.Name, value)
			}
		}
	default:
		fact(path, fmt.Sprintf("%q", fmt.Sprint(v)))
	}
}
