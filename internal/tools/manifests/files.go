package manifests

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/resource"
)

const (
	// StdinPath is the path that stands for standard input.
	StdinPath = "-"

	renderChart         = "Render the chart with helm template, and pass its output"
	renderKustomization = "Render it with kubectl kustomize, and pass its output"
)

// A file holds Kubernetes objects.
type file struct {
	path, text string
	objects    []*unstructured.Unstructured
	// kustomized is set if the file was found beside a kustomization.
	kustomized bool
}

// LoadObjects returns the objects in files, directories and standard input, in order.
func LoadObjects(ctx context.Context, stdin io.Reader, paths []string) ([]*unstructured.Unstructured, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	files, err := readFiles(ctx, stdin, paths)
	var objects []*unstructured.Unstructured
	for _, f := range files {
		objects = append(objects, f.objects...)
	}
	return objects, err
}

// readFiles reads files, directories and standard input, and fails unless they hold an object.
func readFiles(ctx context.Context, stdin io.Reader, paths []string) ([]file, error) {
	var files []file
	for _, path := range paths {
		found, err := findFiles(path)
		if err != nil {
			return nil, err
		}
		files = append(files, found...)
	}
	for i := range files {
		// A read of standard input cannot be cancelled, so an interrupt abandons it.
		done := make(chan error, 1)
		go func() { done <- files[i].read(stdin) }()
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case err := <-done:
			if err != nil {
				return nil, err
			}
		}
	}
	if !slices.ContainsFunc(files, func(f file) bool { return len(f.objects) > 0 }) {
		return nil, fmt.Errorf("found no object in %s", strings.Join(paths, ", "))
	}
	return files, nil
}

// findFiles returns the YAML and JSON files of a directory. Any other path stands for itself.
func findFiles(path string) ([]file, error) {
	if info, err := os.Stat(path); path == StdinPath || err != nil || !info.IsDir() {
		return []file{{path: path}}, nil // readText reports a missing file
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []file
	kustomized := slices.ContainsFunc(entries, isKustomization)
	for _, entry := range entries {
		if entry.Name() == "Chart.yaml" {
			return nil, fmt.Errorf("%s is a Helm chart. %s", path, renderChart)
		}
		extension := strings.ToLower(filepath.Ext(entry.Name()))
		if !entry.IsDir() && !isKustomization(entry) && slices.Contains(resource.FileExtensions, extension) {
			files = append(files, file{path: filepath.Join(path, entry.Name()), kustomized: kustomized})
		}
	}
	switch {
	case len(files) > 0:
		return files, nil
	case kustomized:
		return nil, fmt.Errorf("%s is a kustomization. %s", path, renderKustomization)
	}
	return nil, fmt.Errorf("%s has no .yaml, .yml or .json file. Subdirectories are not read", path)
}

func isKustomization(entry os.DirEntry) bool {
	return slices.Contains([]string{"kustomization.yaml", "kustomization.yml", "Kustomization"}, entry.Name())
}

func (f *file) read(stdin io.Reader) error {
	var err error
	if f.text, err = readText(stdin, f.path); err != nil {
		return err
	}
	builder := resource.NewLocalBuilder().Unstructured().Flatten()
	infos, err := builder.Stream(strings.NewReader(f.text), f.path).Do().Infos()
	if err != nil {
		return f.explain(err)
	}
	for _, info := range infos {
		object, ok := info.Object.(*unstructured.Unstructured)
		switch {
		case !ok:
			return fmt.Errorf("%s holds a %T, which is not an object", f.path, info.Object)
		case object.GetAPIVersion() == "":
			return f.explain(fmt.Errorf("%s in %s has no apiVersion", describeObject(object), f.path))
		case object.GroupVersionKind().Group == "kustomize.config.k8s.io":
			return fmt.Errorf("%s is a kustomization. %s", f.path, renderKustomization)
		}
		f.objects = append(f.objects, object)
	}
	return nil
}

// explain names the likely cause of an error in the file. Braces alone prove nothing, as a ConfigMap may hold them.
func (f file) explain(err error) error {
	if strings.Contains(f.text, "{{") {
		return fmt.Errorf("%s looks like an unrendered template. %s: %w", f.path, renderChart, err)
	}
	return err
}

// lineEnds converts to LF. Kubernetes splits YAML documents only at LF, and silently drops the rest of a CR-only file.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// readText reads a file or standard input as UTF-8, or as UTF-16 if it has a byte order mark.
func readText(stdin io.Reader, path string) (string, error) {
	input := stdin
	if path != StdinPath {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer func() { _ = file.Close() }()
		input = file
	}
	text, err := io.ReadAll(transform.NewReader(input, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	return lineEnds.Replace(string(text)), err
}
