package status

import (
	"cmp"
	"slices"

	"limpet.dev/limpet/internal/model/finding"
)

// A ServiceRow sums up a Service.
type ServiceRow struct {
	Name string `json:"name"`
	Counts
}

// Counts are those of one Service, or of all.
type Counts struct {
	// Pods counts them by condition.
	Pods        map[Condition]int `json:"pods"`
	Sessions    int               `json:"sessions"`
	Connections int               `json:"connections"`
	Waiting     int               `json:"waiting"`
	// Stranded counts the sessions that name a removed pod.
	Stranded int `json:"stranded"`
	// Errors and Warnings count findings. A Service's are those in its own object.
	Errors   int `json:"errors"`
	Warnings int `json:"warnings"`
}

func (c *Counts) addPod(p Pod) {
	c.Pods[p.Condition]++
	c.Sessions, c.Connections = c.Sessions+p.Sessions, c.Connections+p.Connections
	if p.Condition == Removed {
		c.Stranded += p.Sessions
	}
}

func (c *Counts) addFinding(f finding.Finding) {
	if f.Severity == finding.Error {
		c.Errors++
	} else {
		c.Warnings++
	}
}

// A PodRow is a pod, with its Service.
type PodRow struct {
	Service string `json:"service"`
	Pod
}

// An installation is the replicas' reports as one.
type installation struct {
	totals   Counts
	services []ServiceRow
	pods     []PodRow
	findings []finding.Finding // errors first
}

func mergeReports(reports []Report) installation {
	var all installation
	services, pods, found := map[string]int{}, map[[2]string]int{}, map[finding.Finding]bool{}
	for _, report := range reports {
		for _, s := range report.Services {
			if _, known := services[s.Name]; !known {
				services[s.Name] = len(all.services)
				all.services = append(all.services, ServiceRow{s.Name, Counts{Pods: map[Condition]int{}}})
			}
			all.services[services[s.Name]].Waiting += s.Waiting
			all.totals.Waiting += s.Waiting
			for _, pod := range s.Pods {
				if i, known := pods[[2]string{s.Name, pod.Name}]; known {
					all.pods[i].merge(pod)
				} else {
					pods[[2]string{s.Name, pod.Name}] = len(all.pods)
					all.pods = append(all.pods, PodRow{s.Name, pod})
				}
			}
		}
		for _, f := range report.Findings {
			if !found[f] {
				found[f], all.findings = true, append(all.findings, f)
			}
		}
	}
	all.count(services)
	return all
}

func (all *installation) count(services map[string]int) {
	all.totals.Pods = map[Condition]int{}
	for _, row := range all.pods {
		all.totals.addPod(row.Pod)
		all.services[services[row.Service]].addPod(row.Pod)
	}
	for _, f := range all.findings {
		all.totals.addFinding(f)
		if i, listed := services[f.Object.Namespace+"/"+f.Object.Name]; listed && f.Object.Kind == "Service" {
			all.services[i].addFinding(f)
		}
	}
	slices.SortStableFunc(all.findings, func(a, b finding.Finding) int { return cmp.Compare(a.Severity, b.Severity) })
}

// merge adds another replica's view. Replicas see many of the same sessions, so their
// count is the least that it can be. Each connection is one replica's.
func (p *Pod) merge(other Pod) {
	p.Condition, p.Cordoned = heavier(p.Condition, other.Condition), p.Cordoned || other.Cordoned
	p.Sessions, p.Connections = max(p.Sessions, other.Sessions), p.Connections+other.Connections
	if other.HeldUntil.After(p.HeldUntil) {
		p.HeldUntil = other.HeldUntil
	}
	if p.Loss == nil || other.Loss != nil && other.Loss.Sessions > p.Loss.Sessions {
		p.Loss = other.Loss
	}
}
