// Manuals writes both programs' man pages and shell completions into the
// directory that it is given. They are made from the command lines' grammar, so
// they cannot drift from it.
package main

import (
	"embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/alecthomas/kong"

	"eoib/gateway"
	"eoib/internal/admin"
	"eoib/internal/cli"
	"eoib/vnic"
)

//go:embed *.tmpl
var sources embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"roff":     strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`).Replace,
	"zsh":      strings.NewReplacer("'", `'\''`, "[", `\[`, "]", `\]`, ":", `\:`).Replace,
	"fish":     strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace,
	"sentence": func(help string) string { return strings.TrimSuffix(strings.SplitN(help, ". ", 2)[0], ".") },
	"policy":   policy,
	"examples": func(program string) []example { return examples[program] },
	"takesPath": func(placeholder string) bool {
		return strings.HasPrefix(placeholder, "FILE") || placeholder == "SOCKET"
	},
}).ParseFS(sources, "*.tmpl"))

func programs() []*kong.Application {
	return []*kong.Application{
		cli.Model(cli.Role[gateway.Config]{Name: admin.GatewayRole}),
		cli.Model(cli.Role[vnic.Config]{Name: admin.HostRole}),
	}
}

func main() {
	err := errors.New("give the directory to write to")
	if len(os.Args) == 2 {
		err = writeAll(os.Args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "manuals:", err)
		os.Exit(1)
	}
}

func writeAll(dir string) error {
	for _, program := range programs() {
		for kind, pattern := range map[string]string{"man": "%s.8", "bash": "bash/%s", "zsh": "zsh/_%s", "fish": "fish/%s.fish"} {
			if err := write(filepath.Join(dir, fmt.Sprintf(pattern, program.Name)), kind, program); err != nil {
				return err
			}
		}
	}
	return nil
}

func write(path, kind string, program *kong.Application) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(templates.ExecuteTemplate(file, kind+".tmpl", program), file.Close())
}
