// Package table prints one kind of object as the rows that kubectl shows.
package table

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Column is one column of the table of a T.
type Column[T metav1.Object] struct {
	Name, Type, Description string
	// Wide shows the column only with "-o wide".
	Wide bool
	// Cell returns a string or an int64, as Type says.
	Cell func(T) any
}

// Columns is a rest.TableConvertor that shows its columns between Name and Age.
type Columns[T metav1.Object] []Column[T]

// ConvertToTable takes a T or a list of them.
func (c Columns[T]) ConvertToTable(_ context.Context, object, options runtime.Object) (*metav1.Table, error) {
	docs := metav1.ObjectMeta{}.SwaggerDoc()
	columns := slices.Concat(
		Columns[T]{{Name: "Name", Type: "string", Description: docs["name"], Cell: func(o T) any { return o.GetName() }}},
		c,
		Columns[T]{{Name: "Age", Type: "string", Description: docs["creationTimestamp"], Cell: func(o T) any {
			return metatable.ConvertToHumanReadableDateType(o.GetCreationTimestamp())
		}}},
	)

	table := &metav1.Table{}
	if o, ok := options.(*metav1.TableOptions); !ok || o == nil || !o.NoHeaders {
		for _, column := range columns {
			definition := metav1.TableColumnDefinition{
				Name:        column.Name,
				Type:        column.Type,
				Description: column.Description,
			}
			if column.Wide {
				definition.Priority = 1
			}
			table.ColumnDefinitions = append(table.ColumnDefinitions, definition)
		}
		table.ColumnDefinitions[0].Format = "name"
	}
	if list, err := meta.ListAccessor(object); err == nil {
		table.ResourceVersion = list.GetResourceVersion()
		table.Continue = list.GetContinue()
		table.RemainingItemCount = list.GetRemainingItemCount()
	} else if single, ok := object.(T); ok {
		table.ResourceVersion = single.GetResourceVersion()
	}

	cellsOf := func(row runtime.Object, _ metav1.Object, _, _ string) ([]any, error) {
		item, ok := row.(T)
		if !ok {
			return nil, fmt.Errorf("cannot print a %T as a %T", row, item)
		}
		var cells []any
		for _, column := range columns {
			cells = append(cells, column.Cell(item))
		}
		return cells, nil
	}
	var err error
	table.Rows, err = metatable.MetaToTableRow(object, cellsOf)
	return table, err
}

// Condition returns a cell with the status of one condition.
func Condition(conditions []metav1.Condition, kind string) string {
	if c := meta.FindStatusCondition(conditions, kind); c != nil {
		return string(c.Status)
	}
	return string(metav1.ConditionUnknown)
}
