package cli

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2/unstable"

	"eoib/settings"
)

// document is a TOML file that was read into a struct. It walks the library's
// syntax tree itself, because the library's decoder forgets the line of each
// value, which a clash found later needs, and how a number was written.
type document struct {
	name string
	text []byte
	// starts holds, for a key such as host.guid, where it is in each table of its
	// kind or where each item of its list is. Offsets count from 1; 0 is nowhere.
	starts map[string][]uint32
	fields map[reflect.Type]map[string][]int
	root   table
}

// table is a struct that keys are stored in.
type table struct {
	value  reflect.Value
	prefix string // such as "host."
	index  int    // among the tables of its kind
}

// decode lays text over the struct that into points to. It is strict.
func decode[T any](name string, text []byte, into *T) (*document, error) {
	d := &document{
		name: name, text: text, root: table{value: reflect.ValueOf(into).Elem()},
		starts: map[string][]uint32{}, fields: map[reflect.Type]map[string][]int{},
	}
	var parser unstable.Parser
	parser.Reset(text)
	for current := d.root; parser.NextExpression(); {
		var err error
		if node := parser.Expression(); node.Kind == unstable.KeyValue {
			err = d.assign(current, node)
		} else {
			current, err = d.header(node)
		}
		if err != nil {
			return nil, err
		}
	}
	if syntax, ok := errors.AsType[*unstable.ParserError](parser.Error()); ok {
		return nil, d.explain(syntax)
	}
	return d, parser.Error()
}

func (d *document) explain(syntax *unstable.ParserError) error {
	// The highlight is a slice of the text, so their capacities end at one byte.
	offset := min(max(cap(d.text)-cap(syntax.Highlight), 0), len(d.text))
	why := syntax.Message + `; write key = "text", with the quotes, or key = 123`
	if r, size := utf8.DecodeRune(d.text[offset:]); size > 1 { // pasted from a page or a word processor
		why = fmt.Sprintf("%#U cannot be here; retype it as a plain space, quote or hyphen", r)
	}
	return d.fault(uint32(offset)+1, errors.New("this is not TOML: "+why))
}

// header opens the table that a line such as [defaults] or [[host]] names.
func (d *document) header(node *unstable.Node) (table, error) {
	field, key, start, err := d.find(d.root, node)
	switch {
	case err != nil:
		return table{}, err
	case isTableList(field.Type()) && node.Kind == unstable.ArrayTable, isTable(field.Type()) && node.Kind == unstable.Table:
		return d.open(field, key, start)
	}
	return table{}, d.misshapen(field, key, start)
}

func (d *document) misshapen(field reflect.Value, key string, start uint32) error {
	form := key + " = VALUE"
	if isTable(field.Type()) {
		form = "[" + key + "], with its keys below"
	} else if isTableList(field.Type()) {
		form = "[[" + key + "]], with its keys below"
	}
	return d.fault(start, fmt.Errorf("%s: write it as %s", key, form))
}

// open begins the table that field is, or one more of its list.
func (d *document) open(field reflect.Value, key string, start uint32) (table, error) {
	t := table{value: field, prefix: key + "."}
	if field.Kind() == reflect.Slice {
		t.index = field.Len()
		t.value = grow(field)
	}
	return t, d.claim(key, t.index, start)
}

func grow(list reflect.Value) reflect.Value {
	list.Set(reflect.Append(list, reflect.Zero(list.Type().Elem())))
	return list.Index(list.Len() - 1)
}

func (d *document) assign(t table, pair *unstable.Node) error {
	field, key, start, err := d.find(t, pair)
	if err != nil {
		return err
	}
	items := []*unstable.Node{pair.Value()} // a lone value stands for a list of one
	if field.Kind() == reflect.Slice && pair.Value().Kind == unstable.Array {
		items = children(pair.Value())
	}
	if isTable(field.Type()) || isTableList(field.Type()) {
		return d.assignTables(field, key, start, items)
	}
	if err := d.claim(key, t.index, start); err != nil {
		return err
	}
	if field.Kind() != reflect.Slice {
		return d.faultIn(key, start, setValue(field, items[0]))
	}
	field.SetZero()
	for i, item := range items {
		start = max(start, item.Raw.Offset+1)
		d.starts[key] = append(d.starts[key][:i], start)
		if err := setValue(grow(field), item); err != nil {
			return d.faultIn(key, start, err)
		}
	}
	return nil
}

func (d *document) assignTables(field reflect.Value, key string, start uint32, items []*unstable.Node) error {
	for _, item := range items {
		if item.Kind != unstable.InlineTable {
			return d.misshapen(field, key, start)
		}
		t, err := d.open(field, key, max(start, item.Raw.Offset+1))
		if err != nil {
			return err
		}
		for _, pair := range children(item) {
			if err := d.assign(t, pair); err != nil {
				return err
			}
		}
	}
	return nil
}

func children(node *unstable.Node) []*unstable.Node {
	var nodes []*unstable.Node
	for each := node.Children(); each.Next(); {
		nodes = append(nodes, each.Node())
	}
	return nodes
}

// find returns the field that node's key, which may be dotted, names within t.
func (d *document) find(t table, node *unstable.Node) (field reflect.Value, key string, start uint32, err error) {
	for parts := node.Key(); parts.Next(); {
		name := string(parts.Node().Data)
		start = parts.Node().Raw.Offset + 1
		path, known := d.fieldsOf(t.value.Type())[name]
		if !known {
			return field, key, start, d.fault(start, fmt.Errorf("unknown key %q: %s", t.prefix+name, d.advise(t, name)))
		}
		field, key = t.value.FieldByIndex(path), t.prefix+name
		if !parts.IsLast() && !isTable(field.Type()) {
			return field, key, start, d.misshapen(field, key, start)
		}
		t = table{value: field, prefix: key + "."}
	}
	return field, key, start, nil
}

// fieldsOf lists a struct's keys, with those of its untagged structs.
func (d *document) fieldsOf(t reflect.Type) map[string][]int {
	if fields, ok := d.fields[t]; ok {
		return fields
	}
	fields := map[string][]int{}
	for field := range t.Fields() {
		switch name := field.Tag.Get("toml"); name {
		case "-":
		case "":
			for name, path := range d.fieldsOf(field.Type) {
				fields[name] = slices.Concat(field.Index, path)
			}
		default:
			fields[name] = field.Index
		}
	}
	d.fields[t] = fields
	return fields
}

func (d *document) advise(t table, name string) string {
	top := d.fieldsOf(d.root.value.Type())
	if _, ok := top[name]; ok {
		return "it belongs above the first table"
	}
	keys := slices.Sorted(maps.Keys(d.fieldsOf(t.value.Type())))
	for _, key := range keys {
		field := t.value.FieldByIndex(d.fieldsOf(t.value.Type())[key]).Type()
		if isTableList(field) {
			field = field.Elem()
		}
		if isTable(field) && d.fieldsOf(field)[name] != nil {
			return "it belongs in the table " + key
		}
	}
	if near, ok := nearest(name, keys); ok {
		return fmt.Sprintf("did you mean %q?", near)
	}
	return "the keys here are " + strings.Join(keys, ", ")
}

// claim notes where a key is, and refuses it a second time.
func (d *document) claim(key string, index int, start uint32) error {
	if first := d.start(key, index); first != 0 {
		return d.faultIn(key, start, fmt.Errorf("it clashes with the same key on line %d: keep one", d.line(first)))
	}
	starts := d.starts[key]
	d.starts[key] = append(append(starts, make([]uint32, index-len(starts))...), start)
	return nil
}

func (d *document) start(key string, index int) uint32 {
	if index >= len(d.starts[key]) {
		return 0
	}
	return d.starts[key][index]
}

func (d *document) line(start uint32) int { return 1 + bytes.Count(d.text[:start-1], []byte("\n")) }

func (d *document) fault(start uint32, err error) error {
	return fmt.Errorf("%s:%d: %w", d.name, d.line(start), err)
}

func (d *document) faultIn(key string, start uint32, err error) error {
	if err == nil {
		return nil
	}
	return d.fault(start, &settings.Error{Key: key, Err: err})
}

// locate adds the line of a setting or, if it is missing, that of its table.
func (d *document) locate(fault *settings.Error) error {
	owner, _, _ := strings.Cut(fault.Key, ".")
	for _, key := range []string{fault.Key, owner} {
		if start := d.start(key, fault.Index); start != 0 {
			return d.fault(start, fault)
		}
	}
	return fmt.Errorf("%s: %w", d.name, fault)
}
