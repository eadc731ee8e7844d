package hop

import (
	"regexp"
	"slices"
)

// pod is the part of Kubernetes' Pod that we read. The rest can hold secrets.
type pod struct {
	Metadata struct {
		Name, Namespace string
		Annotations     struct {
			DefaultContainer string `json:"kubectl.kubernetes.io/default-container"`
		}
	}
	Spec struct {
		NodeName                                        string
		Containers, InitContainers, EphemeralContainers []podContainer
	}
	Status struct {
		Phase                                                                string
		ContainerStatuses, InitContainerStatuses, EphemeralContainerStatuses []containerStatus
	}
}

type podContainer struct {
	Name, Image string
	Resources   struct {
		Limits map[string]any
		Claims []struct{}
	}
}

type containerStatus struct {
	Name, ImageID string
	RestartCount  int
	State         struct{ Waiting *struct{} }
}

func (p *pod) allContainers() []podContainer {
	return slices.Concat(p.Spec.Containers, p.Spec.InitContainers, p.Spec.EphemeralContainers)
}

func hasName(name string) func(podContainer) bool {
	return func(c podContainer) bool { return c.Name == name }
}

func (p *pod) statusOf(container string) containerStatus {
	for _, status := range slices.Concat(p.Status.ContainerStatuses, p.Status.InitContainerStatuses, p.Status.EphemeralContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return containerStatus{}
}

var acceleratorResource = regexp.MustCompile(`(?i)/.*(gpu|mig-|ascend|npu|mlu|dcu|gaudi)`)

// workerContainers passes over sidecars, which kubectl's own default may be.
func (p *pod) workerContainers() (names []string) {
	var claimants []string // a claim does not say what kind of device it is for
	for _, container := range p.Spec.Containers {
		for resource, amount := range container.Resources.Limits {
			if acceleratorResource.MatchString(resource) && amount != "0" && !slices.Contains(names, container.Name) {
				names = append(names, container.Name)
			}
		}
		if len(container.Resources.Claims) > 0 {
			claimants = append(claimants, container.Name)
		}
	}
	switch annotated := p.Metadata.Annotations.DefaultContainer; {
	case len(names) > 0 || len(p.Spec.Containers) == 0:
		return names
	case len(claimants) > 0:
		return claimants
	case slices.ContainsFunc(p.allContainers(), hasName(annotated)):
		return []string{annotated}
	}
	return []string{p.Spec.Containers[0].Name}
}
